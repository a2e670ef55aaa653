"""A site's own data: found from its command line alone, and checked before it dials."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
    RunFile,
    UnusableRecordError,
    check_options,
    counted,
    refusal,
    signature,
    summarise_notes,
)
from ecgfed_core.contracts import STANDARD_LEADS, Dataset, Source, lead_name, pick_leads
from ecgfed_plugins.commands.deploy.policy import POLICY, Labels, Policy
from ecgfed_plugins.shared.labels import label_problems

HARDWARE = ("train.device", "train.threads", "train.precision")
# The key under which the command line's `Labels` come among a site's overrides.
LABELS = "labels"
PAIRS_NAMED = 4
NO_PATIENTS = (
    "The data does not say whose each record is, so this site cannot promise an epsilon per patient. For "
    "private runs, name the patients (in a manifest, or as CLASS/PATIENT/FILE), or add "
    '--set dataset.one_record_per_patient=true if that is so, or set unit = "record" in policy.toml '
    "and ask the server for that unit."
)


class Record(NamedTuple):
    """What a readable record holds. `labels` counts its beats, or the record itself."""

    patient: str
    signature: str
    is_flat: bool
    labels: Counter[str]
    leads: frozenset[str]
    fields: frozenset[str]
    rate: float
    site: str


class Contents(NamedTuple):
    """A dataset's readable records by name, and what is wrong with the others."""

    dataset: Dataset
    records: dict[str, Record]
    notes: list[RecordNote]

    @property
    def patients(self) -> int:
        return len({record.patient for record in self.records.values()})

    @property
    def labels(self) -> Counter[str]:
        counts = Counter[str]()
        for record in self.records.values():
            counts.update(record.labels)
        return counts

    @property
    def fields(self) -> list[str]:
        return sorted({name for record in self.records.values() for name in record.fields})

    def patients_with(self, label: str) -> int:
        return len({record.patient for record in self.records.values() if label in record.labels})

    def contradictions(self, labels: Labels) -> Iterator[str]:
        """Pairs of records with one signal and two labels."""
        mapped = {own.casefold(): name.casefold() for own, name in labels.map.items()}
        first_with = dict[str, tuple[str, set[str]]]()
        for name, record in self.records.items():
            if record.labels and not record.is_flat:
                own = {mapped.get(label, label) for label in map(str.casefold, record.labels)}
                twin, twins = first_with.setdefault(record.signature, (name, own))
                if own != twins:
                    yield f"{twin} and {name}"

    def signatures(self, names: Sequence[str]) -> list[str]:
        return [self.records[name].signature for name in names]


@dataclass(frozen=True)
class OwnData:
    """How `data` is read depends on a run's task. `settings` are the site's own `--set` keys."""

    data: str
    settings: dict[str, Any]
    labels: Labels
    catalog: Catalog
    known: dict[tuple[str, Source], Record | RecordNote] = field(default_factory=dict)
    # As it is read while no run is known.
    dataset: Dataset | None = None

    @classmethod
    def check(
        cls, data: str, overrides: Mapping[str, Any], policy: Policy, catalog: Catalog, observer: Observer
    ) -> OwnData:
        settings, problems = dict(overrides), list[str]()
        table = settings.pop(LABELS, {})
        for key in (key for key in settings if key not in HARDWARE and not key.startswith("dataset.")):
            raise EcgfedError(f"--set {key}: a site sets only dataset.OPTION and {', '.join(HARDWARE)}.")
        if not (isinstance(table, dict) and (typed := check_options(Labels, table, "labels.", problems))):
            raise refusal("--set", problems or ["labels: use --map LABEL=CLASS or --waive LABEL."])

        own = cls(data, settings, policy.labels.updated(typed), catalog)
        contents = own._for_any_task(policy, observer)
        for line in summarise_notes(contents.notes):
            observer.note(line)
        if contents.patients < policy.fewest_patients:
            example = "".join(
                [f" {note.record}: {note.detail}." for note in contents.notes if note.detail][:1]
            )
            raise EcgfedError(
                f"{data} holds readable records of {counted(contents.patients, 'patient')}, and the policy "
                f"asks for {policy.fewest_patients}.{example} Look at the files with 'ecgfed inspect'."
            )
        for line in _describe(contents, policy):
            observer.note(line)
        return replace(own, dataset=contents.dataset)

    @property
    def options(self) -> list[object]:
        """What the operator has said of the data. Unlike the data, it is no patient's secret."""
        said = {key: value for key, value in self.settings.items() if key not in HARDWARE}
        return [str(Path(self.data).absolute()), said, self.labels.map]

    @property
    def is_simulated(self) -> bool:
        return bool(self.dataset and self.dataset.is_simulated())

    def as_at_start(self) -> Contents:
        """Today's records, read in the way that suited them when the site started."""
        assert self.dataset
        return self.contents(self.dataset)

    def applied_to(self, asked: RunConfig) -> RunConfig:
        """The server's run on this site's data and hardware, and with its names for the labels."""
        shape, own = asked.shape, self._read_for(asked.task.table())
        task = asked.task.fixed_to(shape)
        if "label_map" in type(task).model_fields:
            task = task.model_copy(update={"label_map": self.labels.map_onto(shape.classes) or None})
        hardware = {key.removeprefix("train.") for key in self.settings if key in HARDWARE}
        train = asked.train.model_copy(update=own.train.model_dump(include=hardware))
        config = asked.model_copy(update={"task": task, "dataset": own.dataset, "train": train})
        return config.model_copy(update={"dataset": own.dataset.settled(config)})

    def hardware_objections(self, config: RunConfig) -> Iterator[str]:
        if self.settings.get("train.device", config.train.device) == "cuda" and not torch.cuda.is_available():
            yield 'it has no GPU. Set train.device = "auto".'

    def contents(self, dataset: Dataset, observer: Observer | None = None) -> Contents:
        """As they are now, with any records that came since the site started."""
        contents, options = Contents(dataset, {}, []), repr(dataset.table())
        for source in dataset.sources(observer or Observer()):
            if (options, source) not in self.known:
                self.known[options, source] = _read(dataset, source)
            if isinstance(found := self.known[options, source], Record):
                contents.records[source.name] = found
            else:
                contents.notes.append(found)
        return contents

    def _read_for(self, task: Mapping[str, Any]) -> RunConfig:
        return RunFile.of({"task": task}, "--set", self.catalog).changed(self.data, self.settings).assemble()

    def _for_any_task(self, policy: Policy, observer: Observer) -> Contents:
        """No run is known yet, so the data need only suit some allowed task. If none, the first says why."""
        tasks = [task for task in self.catalog.plugins["task"] if task in policy.allowed("task")]
        readings, faults = list[tuple[RunConfig, Contents]](), dict[str, EcgfedError]()
        for task in tasks:
            try:
                config = self._read_for({"name": task})
                config.dataset.classes()  # A manifest that does not suit the task shows here.
                if config.task.if_twins_differ or not any(_suits(*own, policy) for own in readings):
                    readings.append((config, self.contents(config.dataset, observer)))
            except EcgfedError as error:
                faults[task] = error
        # Labels or fields that some task can read show what the data is meant for.
        meant = [reading for reading in readings if reading[1].labels or reading[1].fields]
        if not meant and tasks[0] in faults:
            raise faults[tasks[0]]
        for reading in readings:
            self._check_no_contradictions(*reading)
        for task, fault in faults.items():
            observer.note(f"The data cannot serve a {task} run. {fault}")
        return next((reading for reading in meant if _suits(*reading, policy)), (meant or readings)[0])[1]

    def _check_no_contradictions(self, config: RunConfig, contents: Contents) -> None:
        """Now, since at a private invitation a refusal would tell the server of them."""
        if not config.task.if_twins_differ or config.dataset.unit() != "record":
            return
        if pairs := list(contents.contradictions(self.labels)):
            more = f"; and {len(pairs) - PAIRS_NAMED:,} more pairs" if pairs[PAIRS_NAMED:] else ""
            raise EcgfedError(
                f"{self.data}: the same signal has two labels: {'; '.join(pairs[:PAIRS_NAMED])}{more}. "
                f'Give each record one label or, if records have several, take "{config.task.name}" out of '
                f"'task' under [allow] in {POLICY}."
            )


def _suits(config: RunConfig, contents: Contents, policy: Policy) -> bool:
    """Whether it is read as its owner means it, so that no other task need read it all again."""
    return (
        contents.patients >= policy.fewest_patients
        and bool(contents.labels or contents.fields)
        and not any(label_problems(contents.labels, config))
        # Where a record can have several labels, it can also have none.
        and not (config.task.targets == "class" and any(note.reason == "no label" for note in contents.notes))
    )


def _describe(contents: Contents, policy: Policy) -> Iterable[str]:
    dataset, labels = contents.dataset, contents.labels
    counts = ", ".join(f"{labels[name]:,} {name}" for name in dataset.classes())
    yield f"The data holds {contents.patients:,} patients. " + (
        f"{dataset.unit().capitalize()}s: {counts}." if counts else "It has no labels."
    )
    if usable := [name for name in contents.fields if policy.allows_field(name)]:
        yield f"Runs may use its fields {', '.join(usable)}."
    if hidden := [name for name in contents.fields if not policy.allows_field(name)]:
        yield f"No run may use {', '.join(hidden)}, unless you add them to 'fields' in {POLICY}."
    if policy.budget.unit == "patient" and not dataset.names_patients():
        yield NO_PATIENTS


def _read(dataset: Dataset, source: Source) -> Record | RecordNote:
    try:
        recording = dataset.read(source)
    except UnusableRecordError as error:
        return RecordNote.leaving_out(source.name, error)
    if recording.findings is not None:
        labels = Counter(name for name, present in recording.findings.items() if present)
    else:
        marks, classes = dataset.unit() == "beat" and recording.annotations, dataset.classes()
        indices = marks.labels.tolist() if marks else [recording.label]
        labels = Counter(classes[label] for label in indices if label >= 0)
    leads = set()
    for lead in {*STANDARD_LEADS, *map(lead_name, recording.leads)}:
        with suppress(UnusableRecordError):
            pick_leads(recording, [lead])
            leads.add(lead)
    fields = frozenset(name.casefold() for name, text in recording.fields.items() if text.strip())
    is_flat = not (np.diff(recording.signal) > 0).any()
    signal, rate = signature(recording.signal), recording.rate
    return Record(source.patient, signal, is_flat, labels, frozenset(leads), fields, rate, source.site)
