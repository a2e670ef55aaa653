from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from ecgfed_core import EcgfedError, Observer, UnusableRecordError
from ecgfed_core.contracts import ANNOTATIONS, Capability, Recording, Source, Unit
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.formats import (
    NeedsOptionError,
    ReadOptions,
    find_recordings,
    fingerprint,
    read_recording,
)
from ecgfed_plugins.dataset.formats.limits import MAX_RATE, MIN_RATE
from ecgfed_plugins.dataset.formats.units import given_scale
from ecgfed_plugins.dataset.layouts import Layout, read_layout
from ecgfed_plugins.dataset.layouts.manifest import find_manifest
from ecgfed_plugins.dataset.layouts.survey import survey_leads
from ecgfed_plugins.dataset.listing import FileDataset, Listed
from ecgfed_plugins.dataset.patients import OneRecordPerPatient
from ecgfed_plugins.shared.labels import chosen_classes, label_problems

if TYPE_CHECKING:
    from ecgfed_core import RunConfig


@dataclass(frozen=True)
class _Scan:
    """What is at a path, looked up when first asked for."""

    path: Path
    read_options: ReadOptions

    @cached_property
    def layout(self) -> Layout:
        return read_layout(self.path)

    @cached_property
    def leads(self) -> tuple[str, ...]:
        return survey_leads(self.path, self.layout, self.read_options)

    @cached_property
    def names_patients(self) -> bool:
        """Files that a run leaves out, such as notes beside the patients' folders, do not count."""
        return all(
            entry.names_patient
            or (self.layout.labels and not entry.label)
            or isinstance(entry.preview(self.read_options), UnusableRecordError)
            for entry in self.layout.entries.values()
        )


class Folder(FileDataset):
    """Your own WFDB, EDF or text files: in class folders, in a manifest, or with beat annotations."""

    name = "folder"

    path: str = Field(min_length=1, description="A folder, a manifest CSV, or one annotated WFDB record.")
    rate: float | None = Field(
        None, ge=MIN_RATE, le=MAX_RATE, description="In Hz, for files that state none."
    )
    units: str | float | None = Field(
        None, description="mV, uV, V, or the units in a millivolt, for files that state none."
    )
    leads: list[str] | None = Field(
        None, min_length=1, description="The lead in each column, for files that name none."
    )
    one_record_per_patient: OneRecordPerPatient = None

    @field_validator("units")
    @classmethod
    def _known_units(cls, units: str | float | None) -> str | float | None:
        try:
            if units is not None:
                given_scale(units)
        except EcgfedError as error:
            raise ValueError(str(error)) from None
        return units

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        if not find_manifest(path) and not find_recordings(path):
            return None
        read_layout(path)
        return {"path": str(path)}

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS} if self.unit() == "beat" else ()

    def problems(self, config: "RunConfig") -> Iterable[str]:
        labels = Counter(entry.label for entry in self._scan().layout.entries.values() if entry.label)
        yield from (f"{self.path}: {problem}" for problem in label_problems(labels, config))
        first, *more = self.classes()
        others = (
            name for member in config.dataset.members() if member is not self for name in member.classes()
        )
        # A site may hold one class of a run, but a class known nowhere else may be a path one level too high.
        if not more and first.casefold() not in map(str.casefold, chosen_classes(config) or others):
            yield (
                f"{self.path} has only the class '{first}'. Add another, name it among the run's `classes`, "
                "or give the folder that holds the class folders."
            )

    def names_patients(self) -> bool:
        return self.one_record_per_patient or self._scan().names_patients

    def unit(self) -> Unit:
        return "record" if self._scan().layout.labels else "beat"

    def classes(self) -> tuple[str, ...]:
        return self._scan().layout.labels or CLASSES

    def default_leads(self) -> tuple[str, ...]:
        return self._scan().leads

    def sources(self, observer: Observer) -> list[Source]:
        # A run starts here, and the files may have changed since the last one.
        self._scans.clear()
        self.default_leads()
        entries, classes, sources = self._scan().layout.entries, self.classes(), []
        for done, (name, entry) in enumerate(entries.items(), 1):
            label = f"{entry.label} of {classes}"
            sources.append(Source(name, entry.patient, f"{fingerprint(entry.path)} {label}", entry.site))
            observer.progress("Checking files", done, len(entries))
        return sources

    def listing(self) -> dict[str, Listed]:
        return {name: Listed(entry.path, entry.label) for name, entry in self._scan().layout.entries.items()}

    def read(self, source: Source) -> Recording:
        scan = self._scan()
        entry = scan.layout.entries[source.name]
        try:
            recording = read_recording(entry.path, scan.read_options)
        except NeedsOptionError as error:
            raise UnusableRecordError(f"unclear {error.option}", str(error)) from None
        if entry.label:
            return replace(recording, annotations=None, label=scan.layout.labels.index(entry.label))
        if scan.layout.labels:
            raise UnusableRecordError(
                "no label", "put it in a class folder, or give it a label in the manifest"
            )
        if recording.annotations is None:
            raise UnusableRecordError("no beat annotations", "it has no .atr file")
        return recording

    @cached_property
    def _scans(self) -> dict[str, _Scan]:
        """By options, because `model_copy` hands this on to a plugin with other ones."""
        return {}

    def _scan(self) -> _Scan:
        path = Path(self.path).expanduser().absolute()
        fresh = _Scan(path, ReadOptions(self.rate, self.units, self.leads))
        return self._scans.setdefault(repr(fresh), fresh)
