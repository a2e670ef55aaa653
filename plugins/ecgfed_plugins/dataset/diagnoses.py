"""What the twelve-lead PhysioNet datasets share: an index, a choice of records from it, and their labels."""

import json
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from csv import DictReader
from csv import Error as CsvError
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from pydantic import Field

from ecgfed_core import EcgfedError, Observer, UnusableRecordError
from ecgfed_core.contracts import STANDARD_LEADS, Recording, Source, Unit
from ecgfed_plugins.dataset.listing import FileDataset, Listed
from ecgfed_plugins.dataset.physionet import PHYSIONET, Project

Diagnoses = Annotated[dict[str, Annotated[list[str], Field(min_length=1)]], Field(min_length=2)]


@dataclass(frozen=True)
class IndexRow:
    """A record of an index: its files, header first, and every class that it is in or else its `fault`."""

    name: str
    patient: str
    files: tuple[str, ...]
    labels: tuple[int, ...] = ()
    fault: str = ""

    @property
    def passed_over(self) -> str:
        """Why a sound record is not selected, if it is not."""
        if self.fault or len(self.labels) == 1:
            return ""
        return "in several classes" if self.labels else "with a diagnosis in no class"


class DiagnosisDataset(FileDataset):
    project: ClassVar[str]
    version: ClassVar[str]
    record_filters = ("per_class", "diagnoses", "alone")

    per_class: int | None = Field(
        None, ge=1, description="Take only the first so many records of each class."
    )
    path: str | None = Field(None, description="A folder of the files; else one in $ECGFED_DATA, downloaded.")
    mirror: str = Field(PHYSIONET, description="Where to download from.")

    @abstractmethod
    def _index(self, observer: Observer) -> Iterable[IndexRow]:
        """Every record, in a fixed order. It is read no further than `per_class` requires."""

    def unit(self) -> Unit:
        return "record"

    def default_leads(self) -> tuple[str, ...]:
        return STANDARD_LEADS

    def sources(self, observer: Observer) -> list[Source]:
        entries, copy = self._select(self._index(observer), observer), self._copy()
        files = [name for entry in entries for name in entry.files]
        copy.download(files, observer)
        # A missing file costs one record, when that is read, and not the run.
        digests = copy.digests([name for name in files if (copy.folder / name).is_file()])
        return [_source(entry, digests) for entry in _mark_contradictions(entries, digests)]

    def listing(self) -> dict[str, Listed]:
        folder, classes = self._copy().folder, self.classes()
        return {
            entry.name: Listed(
                folder / entry.files[0],
                ", ".join(classes[label] for label in entry.labels),
                entry.passed_over,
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
            return replace(read_recording(header), label=known["labels"][0])
        except NeedsOptionError as error:
            raise UnusableRecordError(f"unusable {error.option}", error.problem) from None

    def _copy(self) -> Project:
        return Project.locate(self.project, self.version, self.path, self.mirror)

    def _rows(self, name: str, columns: Sequence[str], observer: Observer) -> list[dict[str, str]]:
        """The rows of an index file, which must have these columns."""
        copy = self._copy()
        copy.download([name], observer)
        copy.digests([name])
        try:
            with (copy.folder / name).open(encoding="utf-8-sig", errors="replace", newline="") as file:
                return [{column: row[column] for column in columns} for row in DictReader(file, restval="")]
        except (KeyError, CsvError):
            raise EcgfedError(
                f"{copy.folder / name} is not a table of {', '.join(columns)}. Get the publisher's file."
            ) from None

    def _select(self, index: Iterable[IndexRow], observer: Observer) -> list[IndexRow]:
        chosen: list[IndexRow] = []
        taken, passed = Counter[int](), Counter[str]()
        for entry in index:
            if entry.fault:
                chosen.append(entry)
            elif entry.passed_over:
                passed[entry.passed_over] += 1
            elif taken[entry.labels[0]] == self.per_class:
                passed["beyond per_class"] += 1
            else:
                chosen.append(entry)
                taken.update(entry.labels)
            if self.per_class and taken.total() == self.per_class * len(self.classes()):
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
        if absent := [name for label, name in enumerate(self.classes()) if not taken[label]]:
            observer.note(f"{self.name}: no record is in class {' or '.join(absent)}.")
        return chosen


def _mark_contradictions(entries: list[IndexRow], digests: Mapping[str, str]) -> list[IndexRow]:
    """Copies of one signal file in two classes are left out: a published index is not the user's to mend."""
    signals = [tuple(map(digests.get, entry.files[1:])) for entry in entries]
    classes = defaultdict(set)
    for entry, signal in zip(entries, signals, strict=True):
        if signal and all(signal) and not entry.fault:
            classes[signal].add(entry.labels)
    return [
        replace(entry, fault="same signal in two classes") if len(classes[signal]) > 1 else entry
        for entry, signal in zip(entries, signals, strict=True)
    ]


def _source(entry: IndexRow, digests: Mapping[str, str]) -> Source:
    """The fingerprint must cover what the index says, so it also spares `read` a second look at the index."""
    known = {"header": entry.files[0], "labels": entry.labels, "fault": entry.fault}
    return Source(
        entry.name, entry.patient, json.dumps(known | {"digests": list(map(digests.get, entry.files))})
    )


def classes_with(codes: Collection[str], diagnoses: Mapping[str, Sequence[str]]) -> tuple[int, ...]:
    """The index of every class that has one of the codes."""
    return tuple(label for label, own in enumerate(diagnoses.values()) if any(code in codes for code in own))
