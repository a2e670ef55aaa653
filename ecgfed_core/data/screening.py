"""Whether a run keeps a record. Training and `ecgfed inspect` both ask here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ecgfed_core.config import RunConfig
from ecgfed_core.data.cohort import Remark
from ecgfed_core.data.combined import relabel
from ecgfed_core.data.labels import ONE_CLASS_EACH
from ecgfed_core.data.prepare import Prepared, likeness, prepare
from ecgfed_core.data.recording import UNLABELLED, Recording, Source
from ecgfed_core.errors import UnusableRecordError

ONE_PATIENT = "Counted as one patient with its identical twin"
TWO_CLASSES = "The same signal as a record of another class"
PAIRS_NAMED = 4


@dataclass(frozen=True)
class Screened:
    """A record has a `recording` if it can be read, and is `prepared` if it is kept.

    `likeness` is equal for kept records that hold the same signal.
    """

    remarks: list[Remark]
    recording: Recording | None = None
    prepared: Prepared | None = None
    likeness: str = ""


@dataclass(frozen=True)
class Screening:
    """Takes a run's records one by one, and remembers their signals to tell identical ones."""

    config: RunConfig
    _first_with: dict[str, tuple[Source, int]] = field(default_factory=dict)
    _joined: dict[str, str] = field(default_factory=dict)

    @cached_property
    def _classes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The dataset's, and the run's."""
        return self.config.own_classes, tuple(self.config.shape.classes)

    def screen(self, source: Source) -> Screened:
        try:
            recording = relabel(self.config.dataset.read(source), *self._classes)
        except UnusableRecordError as error:
            return Screened([Remark.leaving_out(source.name, error)])
        return self.screen_signal(source, recording, needs_label=True)

    def screen_signal(self, source: Source, recording: Recording, needs_label: bool = False) -> Screened:
        try:
            prepared = prepare(recording, self.config)
            if needs_label and (prepared.beats.labels < 0).all():
                raise UnusableRecordError("no label among the run's classes")
        except UnusableRecordError as error:
            return Screened([Remark.leaving_out(source.name, error)], recording)
        remarks = [Remark(source.name, False, remark) for remark in prepared.remarks]
        signal = likeness(recording, self.config.lead_names)
        twin, label = self._first_with.setdefault(signal, (source, recording.label))
        if label != recording.label and UNLABELLED not in (label, recording.label):
            remarks.append(Remark(source.name, False, TWO_CLASSES, twin.name))
        if (own := self.patient_of(source)) != (twins := self.patient_of(twin)):
            self._joined[own] = twins
            remarks.append(Remark(source.name, False, ONE_PATIENT, twin.name))
        return Screened(remarks, recording, prepared, signal)

    def patient_of(self, source: Source) -> str:
        """Ids that share a signal, among the records screened so far, are one patient."""
        patient = source.patient
        while patient in self._joined:
            patient = self._joined[patient]
        return patient


def contradiction(remarks: Iterable[Remark]) -> str | None:
    """Why no run can start, if one signal is in two classes."""
    pairs = [f"{remark.detail} and {remark.record}" for remark in remarks if remark.reason == TWO_CLASSES]
    if not pairs:
        return None
    more = f"; and {len(pairs) - PAIRS_NAMED:,} more pairs" if pairs[PAIRS_NAMED:] else ""
    return f"The same signal is in two classes: {'; '.join(pairs[:PAIRS_NAMED])}{more}. {ONE_CLASS_EACH}"
