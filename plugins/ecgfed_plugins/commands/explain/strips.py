"""What one picture shows of a case: its trace, the heat on it, and the words above it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ecgfed_core.contracts import Explainer, Floats
from ecgfed_plugins.commands.explain.answers import reads_beats
from ecgfed_plugins.commands.explain.batch import Batch
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.commands.explain.questions import Classes, Question
from ecgfed_plugins.commands.explain.reasons import Breakdown
from ecgfed_plugins.shared.fields import fields_of

LONGEST_NAME = 24
# As much as a clinical printout holds.
PAGE_SECONDS = 10


@dataclass(frozen=True)
class Strip:
    """Both arrays are (leads, samples), and `signal` is NaN where nothing was recorded.

    `own_shares` is whether the leads' shares of the weight are the patient's. A stretch of a record begins at
    `start` seconds, and has `joins` at the samples where another example begins. A strip with a
    `breakdown` has that in place of heat.
    """

    signal: Floats
    weights: Floats
    title: str
    caption: str
    own_shares: bool = True
    start: float = 0.0
    joins: Sequence[int] = ()
    breakdown: Breakdown | None = None


@dataclass(frozen=True)
class StripMaker:
    """Without an explainer, a strip is the case's own example with no heat."""

    question: Question
    explainer: Explainer | None = None
    constants: Constants = field(default_factory=Constants)
    own_shares: bool = False

    def of(self, case: Case) -> Strip:
        return self._beat(case) if reads_beats(self.question.model.shape) else self._stretch(case)

    def _beat(self, case: Case) -> Strip:
        batch, answer = Batch.of(self.question, [case]), case.answer
        caption = f"{_name(case)} at {answer.seconds[case.example]:.1f} s"
        if (rr := batch.named.get("rr")) is not None:
            caption += f"; RR {1000 * rr[0, 0]:.0f} ms, then {1000 * rr[0, 1]:.0f} ms"
        # The first note says so if another lead stands in for the one named.
        caption = "\n".join(["; ".join([caption, *self._fields(case)]), *answer.notes[:1]])
        title = self.question.title(case)
        if not isinstance(self.question, Classes):  # Too long for the width of a beat.
            title = title.replace(": ", ":\n", 1).replace(". ", "\n").replace(", with", ",\nwith")
        return Strip(case.inputs[0].numpy(), self._heat(batch)[0], title, caption, self.own_shares)

    def _stretch(self, case: Case) -> Strip:
        """The case's example, with as many of its neighbours as fit on a page."""
        shape, answer, shown = self.question.model.shape, case.answer, self._neighbours(case)
        called = torch.full((len(shown),), case.called)
        batch = Batch(self.question, [part[shown] for part in answer.inputs], called)
        start = float(answer.seconds[shown].min())
        places = np.rint((answer.seconds[shown] - start) * shape.rate).astype(np.int64).tolist()
        signal, weights, covered = np.zeros((3, len(shape.leads), max(places) + shape.samples), np.float32)
        parts = zip(places, batch.inputs[0].numpy(), self._heat(batch), batch.recorded, strict=True)
        for place, *own in parts:
            for total, part in zip((signal, weights, covered), own, strict=True):
                total[:, place : place + shape.samples] += part
        signal, weights = np.where(covered, signal / covered.clip(1), np.nan), weights / covered.clip(1)

        lines = [
            " ".join([f"{'; '.join([_name(case), *self._fields(case)])}.", self.question.context(answer)])
        ]
        lines += self._pooling(case, len(shown))
        if signal.shape[1] > (page := round(PAGE_SECONDS * shape.rate)):
            sums = np.concatenate([[0], weights.sum(0, np.float64).cumsum()])
            first = int((held := sums[page:] - sums[:-page]).argmax())
            share = f", {held[first] / sums[-1]:.0%} of it" if sums[-1] else ""
            part = f"{PAGE_SECONDS} s of this {shape.example}"
            lines.append(f"Shown are the {f'{part} with most weight{share}' if share else f'first {part}'}.")
            signal, weights = signal[:, first : first + page], weights[:, first : first + page]
            start += first / shape.rate
        lines += [f"{'. '.join(answer.notes)}."] if answer.notes else []
        weights, title = weights / max(weights.sum(), 1e-12), self.question.title(case)
        return Strip(signal, weights, title, "\n".join(lines), self.own_shares, start, sorted(places)[1:])

    def _neighbours(self, case: Case) -> list[int]:
        shape, starts = self.question.model.shape, case.answer.seconds
        room = PAGE_SECONDS - shape.samples / shape.rate
        if room <= 0 or self.explainer is None:
            return [case.example]
        first = starts[starts >= min(starts[case.example] - room / 2, starts.max() - room)].min()
        return [int(row) for row in np.flatnonzero((starts >= first) & (starts <= first + room))]

    def _pooling(self, case: Case, shown: int) -> list[str]:
        answer, shape = case.answer, self.question.model.shape
        if (count := len(answer.seconds)) == 1:
            return []
        pooled = (
            f"{count} of the record's {count + answer.unread}" if answer.unread else f"the record's {count}"
        )
        line = f"The answer pools {pooled} {shape.example}s."
        if shown > 1:
            return [f"{line} Shown are {shown}, each explained by itself."]
        alone = self.question.value(answer.by_example[case.example], case.called)
        return [f"{line} Shown is number {case.example + 1}, which alone gives {alone}."]

    def _heat(self, batch: Batch) -> Floats:
        if self.explainer is None:
            return np.zeros(batch.inputs[0].shape, np.float32)
        return batch.on_signal(self.constants.heat(batch.weights(self.explainer)))

    def _fields(self, case: Case) -> list[str]:
        """Those that the record has one value of."""
        config, described = self.question.model.config, []
        named = dict(zip(config.model.inputs(), case.answer.inputs, strict=True))
        for name in fields_of(config):
            if len(values := named[name].unique().tolist()) == 1:
                words = {0: "female", 1: "male"} if name.casefold() == "sex" else {}
                described.append(f"{name} {words.get(values[0], format(values[0], '.4g'))}")
        return described


def _name(case: Case) -> str:
    record = case.answer.record
    return record if len(record) <= LONGEST_NAME else f"…{record[-LONGEST_NAME:]}"
