"""What training's own steps find in each recording."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.data.beats import SPURIOUS, match_peaks
from ecgfed_core.data.cohort import Remark
from ecgfed_core.data.prepare import likeness, prepare, resample, usable_leads
from ecgfed_core.data.quality import lead_fault
from ecgfed_core.data.recording import Annotations, Floats, Integers, Recording
from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.viewer.collection import Collection, Reading


@dataclass(frozen=True)
class Row:
    """A line of the table. Figures are None if the file cannot be read, or has no beats or annotations."""

    record: str
    label: str
    remarks: list[Remark]
    rate: float | None = None
    leads: tuple[str, ...] = ()
    seconds: float | None = None
    beats: int | None = None
    heart_rate: float | None = None
    missed: int | None = None
    spurious: int | None = None

    @property
    def left_out(self) -> bool:
        return any(remark.left_out for remark in self.remarks)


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
    missed: Integers
    spurious: Integers


@dataclass(frozen=True)
class Examiner:
    """Remembers the signals that it has seen, to tell identical ones."""

    collection: Collection
    config: RunConfig
    _first_with: dict[str, str] = field(default_factory=dict)

    def examine(self, name: str) -> tuple[Row, Drawing | None]:
        label = self.collection.label(name)
        try:
            reading = self.collection.read(name)
        except UnusableRecordError as error:
            return Row(name, label, [Remark(name, True, error.reason, error.detail)]), None
        remarks, peaks = self._judge(name, reading)
        drawing, recording = _draw(reading, peaks, self.config), reading.recording
        intervals = np.diff(drawing.peaks) / recording.rate
        return Row(
            name,
            label,
            remarks + _lead_remarks(name, drawing),
            recording.rate,
            recording.leads,
            seconds=recording.signal.shape[1] / recording.rate,
            beats=len(drawing.peaks),
            heart_rate=60 / float(np.median(intervals)) if len(intervals) else None,
            missed=len(drawing.missed) if drawing.marks else None,
            spurious=len(drawing.spurious) if drawing.marks else None,
        ), drawing

    def _judge(self, name: str, reading: Reading) -> tuple[list[Remark], Integers | None]:
        """What a run would list, and its peaks if it keeps the record."""
        try:
            if reading.refusal:
                raise reading.refusal
            prepared = prepare(reading.recording, self.config)
        except UnusableRecordError as error:
            return [Remark(name, True, error.reason, error.detail)], None
        remarks = [Remark(name, False, remark) for remark in prepared.remarks]
        twin = self._first_with.setdefault(likeness(reading.recording, self.config.lead_names), name)
        if twin != name:
            remarks.append(Remark(name, False, "Same signal as another record", twin))
        return remarks, prepared.peaks


def _draw(reading: Reading, peaks: Integers | None, config: RunConfig) -> Drawing:
    recording, marks = reading.recording, reading.marks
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
    return Drawing(recording, faults, filtered, filtered_rate, gaps, found, marks, missed.samples, spurious)


def _lead_remarks(name: str, drawing: Drawing) -> list[Remark]:
    """A run names the first fault that stops it. These cover every lead."""
    leads: dict[str, list[str]] = {}
    for lead, signal in zip(drawing.recording.leads, drawing.recording.signal, strict=True):
        if fault := drawing.faults.get(lead):
            leads.setdefault(f"{fault.capitalize()} leads", []).append(lead)
        elif np.isnan(signal).any():
            leads.setdefault("Leads with gaps", []).append(lead)
    return [Remark(name, False, reason, ", ".join(names)) for reason, names in leads.items()]
