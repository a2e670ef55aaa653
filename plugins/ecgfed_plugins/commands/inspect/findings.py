"""What training's own steps find in each recording."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ecgfed_core import (
    ONE_PATIENT,
    TWO_LABELS,
    EcgfedError,
    RecordNote,
    RunConfig,
    Screened,
    Screening,
    UnusableRecordError,
)
from ecgfed_core.contracts import Annotations, Floats, Integers, Recording, Source
from ecgfed_plugins.commands.inspect.collection import Collection, Member
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.formats.files import is_annotated
from ecgfed_plugins.shared.signal.beats import SPURIOUS, match_peaks
from ecgfed_plugins.shared.signal.prepare import resample, usable_leads
from ecgfed_plugins.shared.signal.quality import lead_fault


@dataclass(frozen=True)
class Row:
    """A line of the table. Figures are None if the file cannot be read, or has no beats or annotations."""

    record: str
    label: str
    notes: list[RecordNote]
    rate: float | None = None
    leads: tuple[str, ...] = ()
    seconds: float | None = None
    beats: int | None = None
    heart_rate: float | None = None
    missed: int | None = None
    spurious: int | None = None

    @property
    def left_out(self) -> bool:
        return any(note.left_out for note in self.notes)


@dataclass(frozen=True)
class Drawing:
    """Places are samples at the recording's own rate. `filtered` and `gaps` are of leads without a fault."""

    recording: Recording
    faults: dict[str, str]
    filtered: dict[str, Floats]
    filtered_rate: float
    gaps: Integers
    peaks: Integers
    marks: Annotations | None
    symbols: str
    missed: Integers
    spurious: Integers


class Examiner:
    """`run` decides which records are kept. `shown` differs from it at most in finding the beats anew."""

    def __init__(self, collection: Collection, run: RunConfig, shown: RunConfig) -> None:
        self._collection, self._run, self._shown = collection, run, shown
        # Apart, since a record that the run never sees is no twin of one that it keeps.
        self._of_run, self._of_others = Screening(run), Screening(shown)
        self._names = {
            member.source.name: name for name, member in collection.members.items() if member.source
        }

    def contradiction(self, rows: Sequence[Row]) -> str | None:
        return self._of_run.contradiction(note for row in rows for note in row.notes)

    def examine(self, name: str) -> tuple[Row, Drawing | None]:
        member = self._collection.members[name]
        notes, screened = self._screen(name, member)
        # The run's names for records give way to the page's.
        notes = [
            note._replace(record=name, detail=self._names.get(note.detail, note.detail))
            if note.reason in (ONE_PATIENT, TWO_LABELS)
            else note._replace(record=name)
            for note in notes
        ]
        if not (recording := screened.recording):
            return Row(name, member.label, notes), None
        if recording.annotations is None and member.file and is_annotated(member.file):
            recording = replace(recording, annotations=self._collection.read(member.file).annotations)
        detected = self._run.segmenter == self._shown.segmenter
        peaks = screened.examples.landmarks if screened.examples and detected else None
        classes = CLASSES if member.file else self._run.dataset.classes()
        drawing = _draw(recording, peaks, self._shown, classes)
        intervals = np.diff(drawing.peaks) / recording.rate
        return Row(
            name,
            member.label or ("" if member.file else _label_of(recording, classes)),
            notes + _lead_notes(name, drawing),
            recording.rate,
            recording.leads,
            seconds=recording.signal.shape[1] / recording.rate,
            beats=len(drawing.peaks),
            heart_rate=60 / float(np.median(intervals)) if len(intervals) else None,
            missed=len(drawing.missed) if drawing.marks else None,
            spurious=len(drawing.spurious) if drawing.marks else None,
        ), drawing

    def _screen(self, name: str, member: Member) -> tuple[list[RecordNote], Screened]:
        """The run's verdict. Where the run stops short of the signal, the faults of that follow."""
        verdict = [RecordNote(name, True, member.passed_over)] if member.passed_over else []
        if member.source:
            try:
                screened = self._of_run.screen(member.source)
            except EcgfedError as error:
                self._collection.problems.append(str(error))
            else:
                if screened.recording or not member.file:
                    return screened.notes, screened
                verdict = screened.notes
        try:
            if not member.file:
                raise UnusableRecordError("unreadable")
            screened = self._of_others.screen_signal(
                Source(name, name, ""), self._collection.read(member.file)
            )
        except UnusableRecordError as error:
            screened = Screened([RecordNote.leaving_out(name, error)])
        said = {note.reason for note in verdict} | ({ONE_PATIENT} if verdict else set())
        return verdict + [note for note in screened.notes if note.reason not in said], screened


def _label_of(recording: Recording, classes: Sequence[str]) -> str:
    if recording.findings is not None:
        return ";".join(name for name, present in recording.findings.items() if present)
    return classes[recording.label] if recording.label >= 0 else ""


def _draw(recording: Recording, peaks: Integers | None, config: RunConfig, classes: Sequence[str]) -> Drawing:
    marks = recording.annotations
    held = dict(zip(recording.leads, recording.signal, strict=True))
    faults = {name: fault for name, lead in held.items() if (fault := lead_fault(lead, recording.rate))}
    filtered, filtered_rate, gaps = {}, min(recording.rate, config.rate), np.zeros((0, 2), np.int64)
    if sound := [name for name in dict.fromkeys([*config.lead_names, *held]) if name in held.keys() - faults]:
        usable, gaps = usable_leads(recording, sound, config.rate)
        if peaks is None:  # A record that is left out still shows what its sound leads hold.
            with suppress(UnusableRecordError):
                peaks = config.segmenter.find(usable)
        cleaned = resample(config.filter.apply(usable.signal, config.rate), config.rate, filtered_rate)
        filtered = dict(zip(usable.leads, cleaned, strict=True))

    def at_own_rate(samples: Integers) -> Integers:
        places = np.rint(samples * (recording.rate / config.rate)).clip(0, recording.signal.shape[1] - 1)
        return np.asarray(np.unique(places, axis=0), np.int64)

    found, gaps = at_own_rate(np.zeros(0, np.int64) if peaks is None else peaks), at_own_rate(gaps)
    labels, missed = match_peaks(found, marks or Annotations.empty(), recording.rate)
    spurious = found[labels == SPURIOUS] if marks else found[:0]
    symbols = "".join(classes[label][0] if label >= 0 else "?" for label in marks.labels) if marks else ""
    return Drawing(
        recording, faults, filtered, filtered_rate, gaps, found, marks, symbols, missed.samples, spurious
    )


def _lead_notes(name: str, drawing: Drawing) -> list[RecordNote]:
    """A run names the first fault that stops it. These cover every lead."""
    leads: dict[str, list[str]] = {}
    for lead, signal in zip(drawing.recording.leads, drawing.recording.signal, strict=True):
        if fault := drawing.faults.get(lead):
            leads.setdefault(f"{fault.capitalize()} leads", []).append(lead)
        elif np.isnan(signal).any():
            leads.setdefault("Leads with gaps", []).append(lead)
    return [RecordNote(name, False, reason, ", ".join(names)) for reason, names in leads.items()]
