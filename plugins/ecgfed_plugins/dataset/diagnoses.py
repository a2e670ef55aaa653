"""What the twelve-lead PhysioNet datasets share: an index, a choice of records from it, and their labels."""

import json
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from csv import DictReader
from csv import Error as CsvError
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from ecgfed_core import EcgfedError, Observer, UnusableRecordError
from ecgfed_core.contracts import STANDARD_LEADS, UNLABELLED, Recording, Source, Unit
from ecgfed_plugins.dataset.listing import FileDataset, Listed
from ecgfed_plugins.dataset.physionet import PHYSIONET, Project
from ecgfed_plugins.dataset.targets import TargetedDataset

if TYPE_CHECKING:
    from ecgfed_core import RunConfig

Diagnoses = Annotated[dict[str, Annotated[list[str], Field(min_length=1)]], Field(min_length=1)]


@dataclass(frozen=True)
class IndexRow:
    """A record of an index: its files, header first, and every class that it is in or else its `fault`.

    `unrecorded` are the classes of which it is not known whether it is in them.
    """

    name: str
    patient: str
    files: tuple[str, ...]
    labels: tuple[int, ...] = ()
    fault: str = ""
    site: str = ""
    unrecorded: tuple[int, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict)


class DiagnosisDataset(FileDataset, TargetedDataset):
    project: ClassVar[str]
    version: ClassVar[str]
    # False if its classes exclude each other, so that a label says all that is known.
    has_findings: ClassVar[bool] = True
    record_filters: ClassVar[tuple[str, ...]] = ("per_class", "diagnoses", "alone")

    per_class: int | None = Field(
        None, ge=1, description="Take only the first so many records of each class."
    )
    path: str | None = Field(None, description="A folder of the files; else one in $ECGFED_DATA, downloaded.")
    mirror: str = Field(PHYSIONET, description="Where to download from.")

    @abstractmethod
    def _index(self, observer: Observer) -> Iterable[IndexRow]:
        """Every record, in a fixed order. It is read no further than `per_class` requires."""

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.targets == "class" and len(self.classes()) < 2:
            yield 'diagnoses: one class is too few to choose among. Add another, or set task = "multilabel".'

    def unit(self) -> Unit:
        return "record"

    def default_leads(self) -> tuple[str, ...]:
        return STANDARD_LEADS

    def sources(self, observer: Observer) -> list[Source]:
        entries, copy = self._select(self._index(observer), observer), self._copy()
        files = [name for entry in entries for name in entry.files]
        copy.download(files, observer)
        # A missing file costs one record, when that is read, and not the run.
        digests = copy.digests(files, skip_missing=True)
        if self.targets != "number":
            fault = (
                "same signal in two classes" if self.targets == "class" else "same signal with other labels"
            )
            entries = _mark_contradictions(entries, digests, fault)
        return [self._source(entry, digests) for entry in entries]

    def listing(self) -> dict[str, Listed]:
        folder, classes = self._copy().folder, self.classes()
        return {
            entry.name: Listed(
                folder / entry.files[0],
                ", ".join(classes[label] for label in entry.labels),
                self._passed_over(entry),
            )
            for entry in self._index(Observer())
        }

    def read(self, source: Source) -> Recording:
        from ecgfed_plugins.dataset.formats import NeedsOptionError, read_recording

        known = json.loads(source.fingerprint)
        header = self._copy().folder / known["header"]
        if known["fault"]:
            raise UnusableRecordError(known["fault"], str(header))
        try:
            recording = read_recording(header)
        except NeedsOptionError as error:
            raise UnusableRecordError(f"unusable {error.option}", error.problem) from None
        labels, findings = known["labels"], None
        if self.targets != "class" and self.has_findings:
            findings = {
                name: None if label in known["unrecorded"] else label in labels
                for label, name in enumerate(self.classes())
            }
        return replace(
            recording,
            label=labels[0] if len(labels) == 1 else UNLABELLED,
            findings=findings,
            fields={**recording.fields, **known.get("fields", {})},
        )

    def _source(self, entry: IndexRow, digests: Mapping[str, str]) -> Source:
        """The fingerprint must cover what the index says, so it also spares `read` a second look at it."""
        known: dict[str, object] = {"header": entry.files[0], "labels": entry.labels, "fault": entry.fault}
        known["digests"] = list(map(digests.get, entry.files))
        if self.targets != "class":
            known["unrecorded"] = entry.unrecorded
        if self.uses_fields():
            known["fields"] = entry.fields
        return Source(entry.name, entry.patient, json.dumps(known), entry.site)

    def _undiagnosed(self, entry: IndexRow) -> IndexRow:
        """A record of which no diagnosis is known, which matters only to a run that learns diagnoses."""
        if self.targets in ("class", "labels"):
            return replace(entry, fault="no diagnosis")
        return replace(entry, unrecorded=tuple(range(len(self.classes()))))

    def _passed_over(self, entry: IndexRow) -> str:
        """Why a sound record is not selected, if it is not."""
        if self.targets != "class" or entry.fault or len(entry.labels) == 1:
            return ""
        return "in several classes" if entry.labels else "with a diagnosis in no class"

    def _copy(self) -> Project:
        return Project.locate(self.project, self.version, self.path, self.mirror)

    def _rows(self, name: str, columns: Sequence[str], observer: Observer) -> list[dict[str, str]]:
        """The rows of an index file, which must have these columns among its own."""
        copy = self._copy()
        copy.download([name], observer)
        copy.digests([name])
        try:
            with (copy.folder / name).open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = DictReader(file, restval="")
                return [
                    {column: row[column] for column in (*columns, *(rows.fieldnames or ())) if column}
                    for row in rows
                ]
        except KeyError, CsvError:
            raise EcgfedError(
                f"{copy.folder / name} is not a table of {', '.join(columns)}. Get the publisher's file."
            ) from None

    def _select(self, index: Iterable[IndexRow], observer: Observer) -> list[IndexRow]:
        chosen: list[IndexRow] = []
        taken, passed = Counter[tuple[str, int]](), Counter[str]()
        for entry in index:
            # A record is taken while any of its classes has room at its site. To be in none is one more.
            groups = [(entry.site, label) for label in entry.labels or [UNLABELLED]]
            if entry.fault:
                chosen.append(entry)
            elif reason := self._passed_over(entry):
                passed[reason] += 1
            elif self.per_class and all(taken[group] >= self.per_class for group in groups):
                passed["beyond per_class"] += 1
            else:
                chosen.append(entry)
                taken.update(groups)
            if self.per_class and all(
                taken["", label] >= self.per_class for label in range(len(self.classes()))
            ):
                observer.note(f"{self.name}: stopped looking at {self.per_class} records of each class.")
                break
        if passed:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in sorted(passed.items()))
            observer.note(f"{self.name}: records not selected: {counts}.")
        if not chosen:
            raise EcgfedError(
                f"{self._copy().folder} has no record of {' or '.join(self.classes())}. "
                "Check the dataset's options."
            )
        held = {label for _, label in taken}
        absent = [name for label, name in enumerate(self.classes()) if label not in held]
        if absent and self.targets != "number":
            observer.note(f"{self.name}: no record is in class {' or '.join(absent)}.")
        return chosen


def _mark_contradictions(entries: list[IndexRow], digests: Mapping[str, str], fault: str) -> list[IndexRow]:
    """Copies of one signal file in two classes are left out: a published index is not the user's to mend."""
    signals = [tuple(map(digests.get, entry.files[1:])) for entry in entries]
    classes = defaultdict(set)
    for entry, signal in zip(entries, signals, strict=True):
        if signal and all(signal) and not entry.fault:
            classes[signal].add(entry.labels)
    return [
        replace(entry, fault=fault) if len(classes[signal]) > 1 else entry
        for entry, signal in zip(entries, signals, strict=True)
    ]


def other_columns(row: Mapping[str, str], used: Collection[str]) -> dict[str, str]:
    return {name.casefold(): cell.strip() for name, cell in row.items() if name not in used}


def classes_with(codes: Collection[str], diagnoses: Mapping[str, Sequence[str]]) -> tuple[int, ...]:
    """The index of every class that has one of the codes."""
    found = set(codes)
    return tuple(label for label, own in enumerate(diagnoses.values()) if not found.isdisjoint(own))
