"""A site's examples for a run, made from no field that its policy keeps back."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ecgfed_core import (
    TWO_LABELS,
    Cohort,
    Holding,
    NoExamplesError,
    Observer,
    RecordNote,
    RunConfig,
    load_cohort,
    summarise_notes,
)
from ecgfed_core.contracts import Capability, Dataset, Recording, Source, Unit


def cohort_for(config: RunConfig, fields: Collection[str], observer: Observer, begun: bool) -> Cohort:
    """In a private run, a site with no usable record takes part as one with a single patient would."""
    private = bool(config.privacy.promise())
    dataset = _WithOnlyFields(whole=config.dataset, kept=sorted(map(str.casefold, fields)))
    try:
        return load_cohort(config.model_copy(update={"dataset": dataset}), observer, trained=begun or private)
    except NoExamplesError as error:
        if not private:
            raise
        observer.note(f"{error} This site will send only noise.")
    return Cohort.empty(config.shape, config.task.no_targets(config.shape))


def without_contradictions(cohort: Cohort, holding: Holding, observer: Observer) -> tuple[Cohort, Holding]:
    """With no record of a signal that has two labels. To refuse would tell the server that there is one."""
    signal_of = dict(zip(cohort.record_names, cohort.record_signatures, strict=True))
    signals = {signal_of[note.record] for note in cohort.notes if note.reason == TWO_LABELS}
    notes = [RecordNote(name, True, TWO_LABELS.lower()) for name, own in signal_of.items() if own in signals]
    for line in summarise_notes(notes):
        observer.note(f"{line} The server is not told.")
    kept = np.array([own not in signals for own in cohort.record_signatures], bool)[cohort.records]
    return (
        replace(cohort, notes=[*cohort.notes, *notes]),
        Holding(*(rows[kept[rows]] for rows in vars(holding).values())),
    )


class _WithOnlyFields(Dataset):
    """A task that reads a field without declaring it finds it missing."""

    name = "with_only_fields"

    whole: Dataset
    kept: list[str]

    @property
    def title(self) -> str:
        return self.whole.title

    def table(self) -> dict[str, object]:
        return {"name": self.name, "kept": self.kept}

    def members(self) -> Sequence[Dataset]:
        return [self, *self.whole.members()]

    def offers(self) -> Collection[Capability]:
        return self.whole.offers()

    def unit(self) -> Unit:
        return self.whole.unit()

    def classes(self) -> tuple[str, ...]:
        return self.whole.classes()

    def default_leads(self) -> tuple[str, ...]:
        return self.whole.default_leads()

    def sources(self, observer: Observer) -> list[Source]:
        return self.whole.sources(observer)

    def read(self, source: Source) -> Recording:
        recording = self.whole.read(source)
        kept = {name: text for name, text in recording.fields.items() if name.casefold() in self.kept}
        return replace(recording, fields=kept)
