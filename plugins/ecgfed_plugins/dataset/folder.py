import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from ecgfed_core import EcgfedError, Observer, UnusableRecordError
from ecgfed_core.contracts import ANNOTATIONS, EXACT_COUNTS, UNLABELLED, Capability, Recording, Source, Unit
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.formats import (
    NeedsOptionError,
    ReadOptions,
    find_recordings,
    fingerprint,
    read_recording,
)
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.dataset.formats.limits import MAX_RATE, MIN_RATE
from ecgfed_plugins.dataset.formats.units import given_scale
from ecgfed_plugins.dataset.layouts import Layout, Wanted, read_layout
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile
from ecgfed_plugins.dataset.layouts.manifest import find_manifest
from ecgfed_plugins.dataset.layouts.survey import survey_leads
from ecgfed_plugins.dataset.layouts.unrecorded import declaration_problems, undeclared_notes, unmarked_notes
from ecgfed_plugins.dataset.listing import FileDataset, Listed
from ecgfed_plugins.dataset.patients import OneRecordPerPatient
from ecgfed_plugins.dataset.targets import TargetedDataset, Unrecorded, declared_at
from ecgfed_plugins.shared.labels import chosen_classes, label_map_of, label_problems, mapped, mapped_classes

if TYPE_CHECKING:
    from ecgfed_core import RunConfig


@dataclass(frozen=True)
class _Scan:
    """What is at a path, looked up when first asked for."""

    path: Path
    read_options: ReadOptions
    wanted: Wanted

    @cached_property
    def layout(self) -> Layout:
        return read_layout(self.path, self.wanted)

    @cached_property
    def labels_beats(self) -> bool:
        if self.layout.labels or self.wanted.targets == "number":
            return False
        return any(
            entry.findings is None and is_annotated(entry.path) for entry in self.layout.entries.values()
        )

    def lacks_label(self, entry: ListedFile) -> bool:
        """Whether a run that learns the labels of whole records must leave it out."""
        needed = bool(self.layout.labels) and self.wanted.targets in ("class", "labels")
        return needed and not entry.label and entry.findings is None

    @cached_property
    def leads(self) -> tuple[str, ...]:
        if self.wanted.targets == "class":
            return survey_leads(self.path, self.layout, self.read_options)
        # By site alone: there are nearly as many sets of labels as records.
        entries = self.layout.entries.items()
        used = {name: replace(entry, label="") for name, entry in entries if not self.lacks_label(entry)}
        return survey_leads(self.path, Layout(used, ()), self.read_options)

    @cached_property
    def names_patients(self) -> bool:
        """Files that a run leaves out, such as notes beside the patients' folders, do not count."""
        return all(
            entry.names_patient
            or self.lacks_label(entry)
            or isinstance(entry.preview(self.read_options), UnusableRecordError)
            for entry in self.layout.entries.values()
        )


class Folder(FileDataset, TargetedDataset):
    """Your own WFDB, EDF or text files: in class folders, in a manifest, or with beat annotations."""

    name = "folder"
    record_filters = ("label_columns", "unrecorded")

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
    label_columns: list[str] | None = Field(
        None, min_length=1, description="The 0/1 columns of a manifest that are labels; else all but sex."
    )
    unrecorded: Unrecorded = Field(
        None, description="Labels that were never recorded, and so are unknown: a list, or one for each site."
    )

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
        read_layout(path, Wanted("number"))  # Only what no task could use is refused here.
        return {"path": str(path)}

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS} if self.unit() == "beat" else ()

    def problems(self, config: RunConfig) -> Iterable[str]:
        layout = self._scan().layout
        if self.targets == "class":
            for option in (option for option in self.record_filters if getattr(self, option)):
                yield f'{option} is for records with several labels. Remove it, or set task = "multilabel".'
            yield from self._class_problems(config)
        elif self.targets == "labels" and not (layout.guessed or self.label_columns):
            listed = Counter(name for entry in layout.entries.values() for name in entry.findings or ())
            yield from (f"{self.path}: {problem}" for problem in label_problems(listed, config))
        if self.unrecorded and self.targets not in ("class", "number"):
            labels = dict.fromkeys([*config.shape.classes, *config.dataset.classes()])
            yield from declaration_problems(layout, self.unrecorded, labels)

    def _class_problems(self, config: RunConfig) -> Iterable[str]:
        labels = Counter(entry.label for entry in self._scan().layout.entries.values() if entry.label)
        yield from (f"{self.path}: {problem}" for problem in label_problems(labels, config))
        (first, *more), label_map = self.classes(), label_map_of(config.task)
        others = [name for own in config.dataset.members() if own is not self for name in own.classes()]
        wanted = chosen_classes(config) or mapped_classes(others, label_map)
        # A site may hold one class of a run, but a class known nowhere else may be a path one level too high.
        if not more and mapped(first, label_map).casefold() not in map(str.casefold, wanted):
            yield (
                f"{self.path} has only the class '{first}'. Add another, name it among the run's 'classes', "
                "or give the folder that holds the class folders."
            )

    def notes(self, config: RunConfig) -> Iterable[str]:
        if self.targets != "labels":
            return
        if not config.rules_out(EXACT_COUNTS):
            layout, label_map = self._scan().layout, label_map_of(config.task)
            yield from undeclared_notes(
                layout, self.unrecorded, config.shape.classes, label_map, Path(self.path).name
            )
        elif not self.unrecorded:
            yield "A label that a site never recorded counts as absent there, unless 'unrecorded' names it."

    def names_patients(self) -> bool:
        return self.one_record_per_patient or self._scan().names_patients

    def unit(self) -> Unit:
        return "beat" if self._scan().labels_beats else "record"

    def classes(self) -> tuple[str, ...]:
        return CLASSES if self._scan().labels_beats else self._scan().layout.labels

    def default_leads(self) -> tuple[str, ...]:
        return self._scan().leads

    def sources(self, observer: Observer) -> list[Source]:
        # A run starts here, and the files may have changed since the last one.
        self._scans.clear()
        self.default_leads()
        layout, classes, sources = self._scan().layout, self.classes(), []
        if layout.guessed:
            observer.note(
                f"{self.name}: the 0/1 columns {', '.join(classes)} are taken as the labels. "
                "If some are not, name those that are in dataset.label_columns."
            )
        if self.targets == "labels":
            for note in unmarked_notes(layout):
                observer.note(f"{self.name}: {note}")
        entries = layout.entries
        for done, (name, entry) in enumerate(entries.items(), 1):
            known = f"{fingerprint(entry.path)} {entry.label} of {classes}"
            if self.uses_fields():
                known += " " + json.dumps([self._findings(entry), entry.fields], sort_keys=True)
            sources.append(Source(name, entry.patient, known, entry.site))
            observer.progress("Checking files", done, len(entries))
        return sources

    def listing(self) -> dict[str, Listed]:
        return {name: Listed(entry.path, entry.label) for name, entry in self._scan().layout.entries.items()}

    def read(self, source: Source) -> Recording:
        scan = self._scan()
        entry = scan.layout.entries[source.name]
        try:
            recording = entry.with_fields(read_recording(entry.path, scan.read_options))
        except NeedsOptionError as error:
            raise UnusableRecordError(f"unclear {error.option}", str(error)) from None
        if scan.lacks_label(entry):
            raise UnusableRecordError(
                "no label", "put it in a class folder, or give it a label in the manifest"
            )
        if scan.labels_beats:
            if recording.annotations is None:
                raise UnusableRecordError("no beat annotations", "it has no .atr file")
            return recording
        labels, findings = scan.layout.labels, self._findings(entry)
        label = labels.index(entry.label) if entry.label in labels else UNLABELLED
        absent = findings is not None and not scan.layout.in_columns
        return replace(recording, annotations=None, label=label, findings=findings, others_absent=absent)

    def _findings(self, entry: ListedFile) -> dict[str, bool | None] | None:
        if entry.findings is None:
            return None
        spelt = {name.casefold(): name for name in self._scan().layout.labels}
        declared = declared_at(self.unrecorded, entry.site) or ()
        return {**entry.findings, **{spelt.get(name.casefold(), name): None for name in declared}}

    @cached_property
    def _scans(self) -> dict[str, _Scan]:
        """By options, because `model_copy` hands this on to a plugin with other ones."""
        return {}

    def _scan(self) -> _Scan:
        path = Path(self.path).expanduser().absolute()
        wanted = Wanted(self.targets, self.label_columns, self.input_fields or ())
        fresh = _Scan(path, ReadOptions(self.rate, self.units, self.leads), wanted)
        return self._scans.setdefault(repr(fresh), fresh)
