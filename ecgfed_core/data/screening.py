"""Whether a run keeps a record. Training and `ecgfed inspect` both ask here."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import RecordExamples, Shape
from ecgfed_core.data.cohort import RecordNote
from ecgfed_core.data.leads import pick_leads
from ecgfed_core.data.recording import Floats, Recording, Source
from ecgfed_core.errors import EcgfedError, UnusableRecordError

ONE_PATIENT = "Counted as one patient with its identical twin"
TWO_LABELS = "The same signal as a record with another label"
PAIRS_NAMED = 4
# A lead that rises less often is flat or stuck, and other records may hold its like.
FEWEST_RISES = 0.02


@dataclass(frozen=True)
class Screened:
    """A record has a `recording` if it can be read, and `examples` and a `signature` if it is kept."""

    notes: list[RecordNote]
    recording: Recording | None = None
    examples: RecordExamples | None = None
    signature: str = ""


@dataclass(frozen=True)
class Screening:
    """Takes a run's records one by one, and remembers their signals to tell identical ones."""

    config: RunConfig
    _first_with: dict[str, tuple[Source, Any]] = field(default_factory=dict)
    _joined: dict[str, str] = field(default_factory=dict)

    @cached_property
    def _shape(self) -> Shape:
        return self.config.shape

    @cached_property
    def _settled(self) -> tuple[RunConfig, tuple[str, ...]]:
        """The run with all that a task could ask its dataset answered once, and that dataset's own names."""
        fixed = {"task": self.config.task.fixed_to(self._shape), "leads": self._shape.leads}
        return self.config.model_copy(update=fixed), self.config.dataset.classes()

    def screen(self, source: Source) -> Screened:
        try:
            recording = self.config.dataset.read(source)
        except UnusableRecordError as error:
            return Screened([RecordNote.leaving_out(source.name, error)])
        return self.screen_signal(
            source, replace(recording, classes=recording.classes or self._settled[1]), True
        )

    def screen_signal(self, source: Source, recording: Recording, labelled: bool = False) -> Screened:
        config = self._settled[0] if labelled else self.config
        try:
            examples = config.task.examples(recording, config, labelled)
        except UnusableRecordError as error:
            return Screened([RecordNote.leaving_out(source.name, error)], recording)
        notes = [RecordNote(source.name, False, note) for note in examples.notes]
        target = None
        if labelled:
            self._check(examples)
            if examples.targets is not None and self._shape.unit == "record" and config.task.if_twins_differ:
                target = examples.targets[0].tolist()
        signal = signature(_first_live_lead(recording, config.lead_names))
        twin, twins_target = self._first_with.setdefault(signal, (source, target))
        if target != twins_target and None not in (target, twins_target):
            notes.append(RecordNote(source.name, False, TWO_LABELS, twin.name))
        if (own := self.patient_of(source)) != (twins := self.patient_of(twin)):
            self._joined[own] = twins
            notes.append(RecordNote(source.name, False, ONE_PATIENT, twin.name))
        return Screened(notes, recording, examples, signal)

    def patient_of(self, source: Source) -> str:
        """Ids that share a signal, among the records screened so far, are one patient."""
        patient = source.patient
        while patient in self._joined:
            patient = self._joined[patient]
        return patient

    def contradiction(self, notes: Iterable[RecordNote]) -> str | None:
        """Why no run can start, if one signal has two labels."""
        pairs = [f"{note.detail} and {note.record}" for note in notes if note.reason == TWO_LABELS]
        if not pairs:
            return None
        more = f"; and {len(pairs) - PAIRS_NAMED:,} more pairs" if pairs[PAIRS_NAMED:] else ""
        listed = "; ".join(pairs[:PAIRS_NAMED])
        return f"The same signal has two labels: {listed}{more}. {self.config.task.if_twins_differ}"

    def _check(self, examples: RecordExamples) -> None:
        count, title = len(examples.samples), self.config.task.title
        if examples.targets is None or not len(examples.targets) == count > 0:
            raise EcgfedError(f"{title}: 'examples' must give a target for each of one or more examples.")
        for name in self.config.model.inputs():
            shared, size = name in examples.record_inputs, self._shape.size_of(name)
            given = examples.record_inputs[name] if shared else examples.inputs.get(name)
            if given is None or given.shape != (size if shared else (count, *size)):
                raise EcgfedError(f"{title}: 'examples' must give the input '{name}', each of size {size}.")


def signature(leads: Iterable[Floats]) -> str:
    """Where the leads rise: the same whatever a file's name, format, units or order of leads."""
    rises = sorted(np.packbits(np.diff(lead) > 0).tobytes() for lead in leads)
    return hashlib.sha256(b"".join(rises)).hexdigest()[:20]


def _first_live_lead(recording: Recording, wanted: list[str]) -> Iterable[Floats]:
    """One lead, so that a copy with other leads beside it is still known."""
    for name in wanted:
        with suppress(UnusableRecordError):
            (lead,) = pick_leads(recording, [name]).values()
            if np.mean(np.diff(lead) > 0) > FEWEST_RISES:
                return [lead]
    return recording.signal
