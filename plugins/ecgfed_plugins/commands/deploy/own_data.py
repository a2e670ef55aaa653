"""A site's own data: found from its command line alone, and checked before it dials."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ecgfed_core import (
    Catalog,
    EcgfedError,
    Observer,
    RecordNote,
    RunConfig,
    Train,
    UnusableRecordError,
    check_options,
    refusal,
    summarise_notes,
)
from ecgfed_core.config.combinations import unmet_needs
from ecgfed_core.config.runfile import dataset_for
from ecgfed_core.config.tables import anchor, override
from ecgfed_core.config.validation import configure
from ecgfed_core.contracts import STANDARD_LEADS, Dataset, Recording, Source, lead_name, pick_leads
from ecgfed_plugins.commands.deploy.policy import Labels, Policy

HARDWARE = ("train.device", "train.threads", "train.precision")
# The key under which the command line's `Labels` come among a site's overrides.
LABELS = "labels"
NO_PATIENTS = (
    "The data does not say whose each record is, so this site cannot promise an epsilon per patient. For "
    "private runs, name the patients (in a manifest, or as CLASS/PATIENT/FILE), or add "
    '`--set dataset.one_record_per_patient=true` if that is so, or set `unit = "record"` in policy.toml '
    "and ask the server for that unit."
)


class Record(NamedTuple):
    """What a readable record holds, whatever the run. `labels` counts its beats, or the record itself."""

    patient: str
    signature: str
    labels: Counter[str]
    leads: frozenset[str]


class Mismatch(NamedTuple):
    """How the data does not suit a run: in the run's words for the server, and in full for the operator."""

    told: str
    logged: str


@dataclass(frozen=True)
class OwnData:
    """`hardware` holds the site's own choices among the `train` keys."""

    dataset: Dataset
    labels: Labels
    hardware: dict[str, Any]
    known: dict[Source, Record | RecordNote] = field(default_factory=dict)

    @classmethod
    def check(
        cls, data: str, overrides: Mapping[str, Any], policy: Policy, catalog: Catalog, observer: Observer
    ) -> "OwnData":
        table: dict[str, Any] = {"dataset": dataset_for(data, catalog), "train": {}, LABELS: {}}
        for key, value in overrides.items():
            if key not in (*HARDWARE, LABELS) and not key.startswith("dataset."):
                raise EcgfedError(f"--set {key}: a site sets only dataset.OPTION and {', '.join(HARDWARE)}.")
            table = override(table, key, value)
        problems: list[str] = []
        dataset = configure("dataset", anchor(table, Path())["dataset"], catalog, problems)
        typed = (
            check_options(Labels, table[LABELS], "labels.", problems)
            if isinstance(table[LABELS], dict)
            else None
        )
        train = check_options(Train, table["train"], "train.", problems)
        if not (train and typed and isinstance(dataset, Dataset)):
            raise refusal("--set", problems or ["labels: use --map LABEL=CLASS or --waive LABEL."])

        own = cls(dataset, policy.labels.updated(typed), table["train"])
        records = own.records(observer).values()
        notes = [note for note in own.known.values() if isinstance(note, RecordNote)]
        for line in summarise_notes(notes):
            observer.note(line)
        if (patients := len({record.patient for record in records})) < policy.fewest_patients:
            example = "".join([f" {own.record}: {own.detail}." for own in notes if own.detail][:1])
            raise EcgfedError(
                f"{data} holds readable records of {patients} patient(s), and the policy asks for "
                f"{policy.fewest_patients}.{example} Look at the files with `ecgfed inspect`."
            )
        labels = _count_labels(records)
        counts = ", ".join(f"{labels[name]:,} {name}" for name in dataset.classes())
        observer.note(f"The data holds {patients:,} patients. {dataset.unit().capitalize()}s: {counts}.")
        if policy.budget.unit == "patient" and not dataset.names_patients():
            observer.note(NO_PATIENTS)
        return own

    def records(self, observer: Observer | None = None) -> dict[str, Record]:
        """By name, including any that came since the site started."""
        sources = self.dataset.sources(observer or Observer())
        self.known.update({source: self._read(source) for source in sources if source not in self.known})
        return {own.name: record for own in sources if isinstance(record := self.known[own], Record)}

    def signatures(self, names: Sequence[str]) -> list[str]:
        records = self.records()
        return [records[name].signature for name in names]

    def applied_to(self, config: RunConfig) -> RunConfig:
        train = config.train.model_copy(update=self.hardware)
        classes = config.shape.classes
        own = {"dataset": self.dataset, "train": train, "label_map": self.labels.map_onto(classes) or None}
        return config.model_copy(update=own | {"classes": classes})

    def hardware_objections(self, config: RunConfig) -> Iterator[str]:
        if (self.hardware.get("device") or config.train.device) == "cuda" and not torch.cuda.is_available():
            yield 'it has no GPU. Set train.device = "auto".'

    def mismatches(self, config: RunConfig) -> Iterator[Mismatch]:
        if self.dataset.unit() != config.shape.unit:
            told = f"its labels are of {self.dataset.unit()}s, and the run's of {config.shape.unit}s."
            told += f" At the server, add `--set dataset.per={self.dataset.unit()}`."
            yield Mismatch(told, f"This site cannot take part: {told}")
            return
        for told in unmet_needs(config.segmenter, [self.dataset]):
            yield Mismatch(told, told)
        if (
            (promise := config.privacy.promise())
            and promise.unit == "patient"
            and not self.dataset.names_patients()
        ):
            yield Mismatch("it does not know whose each record is.", NO_PATIENTS)
        records = self.records().values()
        if lacking := [lead for lead in config.lead_names if self._lacks(lead, records, config)]:
            yield Mismatch(
                f"it has no lead {', '.join(lacking)}. Set `leads` to those that all sites have.",
                f"The run needs lead {', '.join(lacking)}, which most records here lack. Ask the server's "
                "operator for other leads"
                + (
                    f", or start the site again with `{_waiving(lacking)}`."
                    if config.privacy.promise()
                    else "."
                ),
            )
        outside = self._outside(config, records)
        if unsettled := {name: count for name, count in outside.items() if not self.labels.waives(name)}:
            held = ", ".join(f"{name} ({count:,} {config.shape.unit}s)" for name, count in unsettled.items())
            yield Mismatch(
                f"it has {len(unsettled)} label(s) that the run does not name. Name them in `classes`, "
                "or have its operator map or waive them, as its log says.",
                f"The run's classes are {', '.join(config.shape.classes)}, and this site also has {held}. "
                f"Start the site again with `{_mapping(unsettled, config.shape.classes)}` to count them as "
                f"classes of the run, or with `{_waiving(unsettled)}` to leave them out.",
            )

    def notes(self, config: RunConfig) -> Iterator[str]:
        """In the run's words only: the site's labels come from folders, which may be named anything."""
        records = self.records().values()
        mapped = self.labels.map_onto(config.shape.classes)
        own = {mapped.get(name, name) for name in map(str.casefold, _count_labels(records))}
        if lacked := [name for name in config.shape.classes if name.casefold() not in own]:
            yield f"it has no class {', '.join(lacked)}."
        if waived := self.waived(config):
            yield f"it leaves out {waived} class(es) that the run does not name."

    def waived(self, config: RunConfig) -> int:
        return len(self._outside(config, self.records().values()))

    def _outside(self, config: RunConfig, records: Collection[Record]) -> dict[str, int]:
        wanted = {*map(str.casefold, config.shape.classes), *self.labels.map_onto(config.shape.classes)}
        return {
            name: count for name, count in _count_labels(records).items() if name.casefold() not in wanted
        }

    def _lacks(self, lead: str, records: Collection[Record], config: RunConfig) -> bool:
        having = sum(lead in record.leads for record in records)
        if config.privacy.promise():  # Whether a rare lead is here at all can be one patient's secret.
            return 2 * having < len(records) and not self.labels.waives(lead)
        return not having

    def _read(self, source: Source) -> Record | RecordNote:
        try:
            recording = self.dataset.read(source)
        except UnusableRecordError as error:
            return RecordNote(source.name, True, error.reason, error.detail)
        marks, classes = self.dataset.unit() == "beat" and recording.annotations, self.dataset.classes()
        labels = Counter(
            classes[label] for label in (marks.labels.tolist() if marks else [recording.label]) if label >= 0
        )
        leads = set()
        for lead in {*STANDARD_LEADS, *map(lead_name, recording.leads)}:
            with suppress(UnusableRecordError):
                pick_leads(recording, [lead])
                leads.add(lead)
        return Record(source.patient, _signature(recording), labels, frozenset(leads))


def _count_labels(records: Iterable[Record]) -> Counter[str]:
    return sum((record.labels for record in records), Counter())


def _mapping(names: Iterable[str], classes: Sequence[str]) -> str:
    """A class is suggested only where one is spelt much like the label."""
    spelt = {name.casefold(): name for name in classes}
    near = {name: get_close_matches(name.casefold(), spelt, 1, cutoff=0.8) for name in names}
    pairs = (f"{name}={spelt[found[0]] if found else 'CLASS'}" for name, found in near.items())
    return shlex.join(word for pair in pairs for word in ("--map", pair))


def _waiving(names: Iterable[str]) -> str:
    return shlex.join(word for name in names for word in ("--waive", name))


def _signature(recording: Recording) -> str:
    """Where each lead rises: the same whatever the file's name, units or order of leads, and for any run."""
    rises = sorted(np.packbits(np.diff(lead) > 0).tobytes() for lead in recording.signal)
    return hashlib.sha256(b"".join(rises)).hexdigest()[:20]
