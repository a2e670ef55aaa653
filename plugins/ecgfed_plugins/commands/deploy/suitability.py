"""Whether a site's data suits a run, and what its operator and the server are told of that."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from ecgfed_core import Cohort, RunConfig, counted
from ecgfed_core.contracts import Shape
from ecgfed_plugins.commands.deploy.own_data import NO_PATIENTS, Contents
from ecgfed_plugins.commands.deploy.policy import Labels, map_options
from ecgfed_plugins.commands.deploy.rules import fields_used, learns_labels


class Mismatch(NamedTuple):
    """How the data does not suit a run: in the run's words for the server, and in full for the operator."""

    told: str
    logged: str


class Demands(NamedTuple):
    """All of a run that decides whether a site's data suits it. Consent tells the server that it does."""

    targets: str
    unit: str
    classes: frozenset[str]
    leads: frozenset[str]
    fields: frozenset[str]

    @classmethod
    def of(cls, config: RunConfig) -> Demands:
        shape = config.shape
        classes, fields = (
            frozenset(map(str.casefold, names))
            for names in (shape.classes if learns_labels(config) else (), fields_used(config))
        )
        return cls(config.task.targets, shape.unit, classes, frozenset(shape.leads), fields)

    def follow_from(self, met: Demands) -> bool:
        """Whether data that met those demands must meet these, so that consent tells nothing new."""
        return (
            (self.targets, self.unit) == (met.targets, met.unit)
            and self.classes >= met.classes
            and self.leads <= met.leads
            and self.fields <= met.fields
        )


@dataclass(frozen=True)
class Suitability:
    """`shape` is what the server asked for, and `config` is its run on this site's data."""

    shape: Shape
    config: RunConfig
    contents: Contents
    labels: Labels
    fewest_patients: int

    def mismatches(self) -> Iterator[Mismatch]:
        config, dataset = self.config, self.config.dataset
        if learns_labels(config) and (unit := dataset.unit()) != self.shape.unit:
            told = f"its labels are of {unit}s, and the run's of {self.shape.unit}s."
            if config.shape.unit == unit:
                told += f" At the server, add --set dataset.per={unit}."
            yield Mismatch(told, f"This site cannot take part: {told}")
            return
        for key, own, asked in config.shape.differences(self.shape):
            told = f"its data does not give the run's {key}."
            yield Mismatch(told, f"The run needs {key} {asked}, and the data here gives {own}.")
        for told in config.unmet_needs(config.segmenter):
            yield Mismatch(told, told)
        if (
            (promise := config.privacy.promise())
            and promise.unit == "patient"
            and not dataset.names_patients()
        ):
            yield Mismatch("it does not know whose each record is.", NO_PATIENTS)
        yield from self._lacking_leads()
        yield from self._lacking_fields()
        yield from self._unsettled_labels()

    def notes(self) -> Iterator[str]:
        """In the run's words only: the site's labels come from folders, which may be named anything."""
        if not learns_labels(self.config):
            return
        own = {self._mapped.get(name, name) for name in map(str.casefold, self.contents.labels)}
        if lacked := [name for name in self.shape.classes if name.casefold() not in own]:
            yield f"it has no class {', '.join(lacked)}."
        if self.outside:
            yield f"it leaves out {counted(len(self.outside), 'class')} that the run does not name."

    def advice(self, cohort: Cohort) -> Iterator[str]:
        """For the operator alone. Nothing acts on it, or one patient's label would change others' targets."""
        if rare := self._rare:
            yield (
                f"The run does not name {self._listed(rare)}. So few patients must not decide whether "
                "this site takes part, so it goes on without that, and the server is not told. "
                f"For later runs, consider {_mapping(rare, self.shape.classes)}."
            )
        if self.config.task.targets != "labels":
            return
        yield from self.config.dataset.problems(self.config)
        columns = list(zip(self.shape.classes, cohort.targets.T, strict=True))
        if caseless := [name for name, own in columns if (own == 0).any() and not (own == 1).any()]:
            unknown = [name for name, own in columns if not (own == 1).any()]
            yield (
                f"This site has no case of {', '.join(caseless)}, so all its records count as negative. "
                f"If it never recorded that, start it with {_setting('unrecorded', unknown)}, "
                "and ask the server for a new run."
            )

    @cached_property
    def outside(self) -> dict[str, int]:
        """The site's labels that the run neither names nor has mapped, with their counts."""
        wanted = {*map(str.casefold, self.shape.classes), *self._mapped}
        own = self.contents.labels if learns_labels(self.config) else {}
        return {name: count for name, count in own.items() if name.casefold() not in wanted}

    @property
    def _unwaived(self) -> list[str]:
        return [name for name in self.outside if not self.labels.waives(name)]

    @cached_property
    def _rare(self) -> list[str]:
        """In a private run, the unwaived labels that too few patients have."""
        if not self.config.privacy.promise():
            return []
        return [name for name in self._unwaived if self.contents.patients_with(name) < self.fewest_patients]

    def _listed(self, names: Iterable[str]) -> str:
        return ", ".join(f"{name} ({self.outside[name]:,} {self.shape.unit}s)" for name in names)

    @property
    def _mapped(self) -> dict[str, str]:
        return getattr(self.config.task, "label_map", None) or {}

    def _lacking_leads(self) -> Iterator[Mismatch]:
        held = [record.leads for record in self.contents.records.values()]
        if lacking := [lead for lead in self.shape.leads if self._lacks(lead, held)]:
            yield Mismatch(
                f"it has no lead {', '.join(lacking)}. Set 'leads' to those that all sites have.",
                f"The run needs lead {', '.join(lacking)}, which most records here lack. Ask the server's "
                f"operator for other leads{self._or_waive(lacking)}.",
            )

    def _lacking_fields(self) -> Iterator[Mismatch]:
        held = [record.fields for record in self.contents.records.values()]
        used = map(str.casefold, fields_used(self.config))
        if lacking := [name for name in used if self._lacks(name, held)]:
            yield Mismatch(
                f"it has no field {', '.join(lacking)}. Use only fields that all sites have.",
                f"The run needs {', '.join(lacking)}, which most records here lack. Give that in a column of "
                f"a manifest{self._or_waive(lacking)}.",
            )

    def _lacks(self, name: str, held: Sequence[frozenset[str]]) -> bool:
        having = sum(name in own for own in held)
        if self.config.privacy.promise():  # Whether a rare one is here at all can be one patient's secret.
            return 2 * having < len(held) and not self.labels.waives(name)
        return not having

    def _or_waive(self, names: Iterable[str]) -> str:
        return f", or start the site again with {_waiving(names)}" if self.config.privacy.promise() else ""

    def _unsettled_labels(self) -> Iterator[Mismatch]:
        shape = self.shape
        if unsettled := [name for name in self._unwaived if name not in self._rare]:
            held = self._listed(unsettled)
            yield Mismatch(
                f"it has {counted(len(unsettled), 'label')} that the run does not name. "
                "Name them in 'classes', or have its operator map or waive them, as its log says.",
                f"The run's classes are {', '.join(shape.classes)}, and this site also has {held}. "
                f"Start the site again with {_mapping(unsettled, shape.classes)} to count them as "
                f"classes of the run, or with {_waiving(unsettled)} to leave them out.",
            )


def _mapping(names: Iterable[str], classes: Sequence[str]) -> str:
    """A class is suggested only where one is spelt much like the label."""
    spelt = {name.casefold(): name for name in classes}
    near = {name: get_close_matches(name.casefold(), spelt, 1, cutoff=0.8) for name in names}
    return map_options({name: spelt[found[0]] if found else "CLASS" for name, found in near.items()})


def _waiving(names: Iterable[str]) -> str:
    return shlex.join(word for name in names for word in ("--waive", name))


def _setting(option: str, names: Sequence[str]) -> str:
    return shlex.join(["--set", f"dataset.{option}={json.dumps(names, ensure_ascii=False)}"])
