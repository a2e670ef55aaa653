"""What there is to explain in a task's outputs: one class, each of several labels, or each number.

Explainers know only classes, so a label or a number is put to them as a choice between two.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from textwrap import shorten
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core import TrainedModel
from ecgfed_core.contracts import FeatureMap
from ecgfed_plugins.commands.explain.answers import Answer
from ecgfed_plugins.commands.explain.cases import Case, balanced

LONGEST_LIST = 60


class Terms(NamedTuple):
    """The name of a case's score, and the words for a measure that raises or lowers it."""

    score: str
    raising: str
    lowering: str


class Question(ABC):
    """`calls` names what the model can say, and `subjects` those calls that get a picture.

    `signed` is whether one explanation shows the evidence on both sides, which heat cannot.
    """

    kind: ClassVar[str]
    calls: list[str]
    subjects: list[str]

    def __init__(self, model: TrainedModel, signed: bool) -> None:
        self.model, self.outputs, self.signed = model, model.shape.classes, signed

    @abstractmethod
    def cases(self, answer: Answer) -> list[Case]: ...

    @abstractmethod
    def strength(self, outputs: Tensor) -> Tensor:
        """(rows, calls): what should fall when the evidence for a call is masked."""

    @abstractmethod
    def score(self, outputs: Tensor, cases: Sequence[Case]) -> Tensor:
        """From a row of outputs for each case: what its measures' contributions add up to."""

    @abstractmethod
    def terms(self, case: Case) -> Terms: ...

    @abstractmethod
    def examples(self, cases: Sequence[Case], subject: int, count: int) -> list[Case]: ...

    @abstractmethod
    def title(self, case: Case) -> str: ...

    @abstractmethod
    def value(self, outputs: Tensor, called: int) -> str:
        """Of one row of outputs."""

    def context(self, answer: Answer) -> str:
        """The rest of the answer, beside the call that is explained."""
        return ""

    def measured(self, cases: Sequence[Case], most: int) -> list[Case]:
        calls = range(len(self.subjects))
        return [case for call in calls for case in [own for own in cases if own.called == call][:most]]

    def as_classes(self, network: nn.Module, called: Tensor) -> list[tuple[nn.Module, Tensor, Tensor]]:
        """Classifiers, each with the rows that it stands for and their classes."""
        outputs, sides = called % len(self.outputs), called // len(self.outputs)
        groups = {output: torch.where(outputs == output)[0] for output in outputs.unique().tolist()}
        return [(OneOutput(network, output), rows, sides[rows]) for output, rows in groups.items()]


class OneOutput(nn.Module):
    """A network as two classes: the log-odds of the first are one of its outputs."""

    def __init__(self, whole: nn.Module, output: int) -> None:
        super().__init__()
        self._whole, self._output, self.training = whole, output, whole.training

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._two(self._whole(*inputs))

    def feature_map(self, *inputs: Tensor) -> FeatureMap:
        found: FeatureMap = self._whole.feature_map(*inputs)  # type: ignore[operator]
        return found._replace(logits=self._two(found.logits))

    def __getattr__(self, name: str) -> Any:
        """An explainer may ask for `attention`, or for a layer of a network that it knows."""
        return super().__getattr__(name) if name == "_whole" else getattr(self._whole, name)

    def _two(self, outputs: Tensor) -> Tensor:
        half = outputs[:, self._output] / 2
        return torch.stack([half, -half], 1)


class Classes(Question):
    """The likeliest class is called."""

    kind = "class"

    def __init__(self, model: TrainedModel, signed: bool) -> None:
        super().__init__(model, signed)
        self.calls = self.subjects = self.outputs

    def cases(self, answer: Answer) -> list[Case]:
        nearest = (answer.by_example.softmax(1) - answer.outputs.softmax(0)).abs().sum(1).argmin()
        truth = None if answer.target is None else int(answer.target)
        return [Case(answer, int(nearest), int(answer.outputs.argmax()), truth)]

    def strength(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def score(self, outputs: Tensor, cases: Sequence[Case]) -> Tensor:
        """Against one rival, since the log-odds against all of them are no sum even in a linear head."""
        return _picked(outputs, [case.called for case in cases]) - _picked(
            outputs, [*map(self._rival, cases)]
        )

    def terms(self, case: Case) -> Terms:
        called, rival = self.calls[case.called], self.calls[self._rival(case)]
        return Terms(f"Log-odds of {called} rather than {rival}", f"for {called}", f"for {rival}")

    def examples(self, cases: Sequence[Case], subject: int, count: int) -> list[Case]:
        return balanced((c for c in cases if (c.called if c.truth is None else c.truth) == subject), count)

    def title(self, case: Case) -> str:
        call = f"{self.calls[case.called]} ({self.value(case.answer.outputs, case.called)})"
        if case.truth is None:
            return f"Called {call}"
        return f"Wrong: called {call}" if case.wrong else f"Right: {call}"

    def value(self, outputs: Tensor, called: int) -> str:
        return f"p = {self.model.values(outputs[None])[0, called]:.2f}"

    def context(self, answer: Answer) -> str:
        return "" if answer.target is None else f"True class: {self.calls[int(answer.target)]}."

    def as_classes(self, network: nn.Module, called: Tensor) -> list[tuple[nn.Module, Tensor, Tensor]]:
        return [(network, torch.arange(len(called)), called)]

    @staticmethod
    def _rival(case: Case) -> int:
        first, second = case.answer.outputs.topk(2).indices.tolist()
        return int(second if first == case.called else first)


class Labels(Question):
    """Each label is called where it passes its threshold. The calls are the labels, then their absence."""

    kind = "labels"

    def __init__(self, model: TrainedModel, signed: bool) -> None:
        super().__init__(model, signed)
        self.subjects, self.calls = self.outputs, [*self.outputs, *(f"no {name}" for name in self.outputs)]

    def cases(self, answer: Answer) -> list[Case]:
        count, cases = len(self.outputs), []
        # A premature beat may be in one window alone, so a label is shown where it is likeliest.
        likeliest = answer.by_example.argmax(0).tolist()
        for label, (called, true) in enumerate(zip(self._called(answer), self._true(answer), strict=True)):
            truth = None if np.isnan(true) else label + count * (not true)
            cases.append(Case(answer, likeliest[label], label + count * (not called), truth))
        return cases

    def strength(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, -outputs], 1).sigmoid()

    def score(self, outputs: Tensor, cases: Sequence[Case]) -> Tensor:
        return _picked(outputs, [case.called % len(self.outputs) for case in cases])

    def terms(self, case: Case) -> Terms:
        label = self.outputs[case.called % len(self.outputs)]
        return Terms(f"Log-odds of {label}", f"for {label}", f"against {label}")

    def examples(self, cases: Sequence[Case], subject: int, count: int) -> list[Case]:
        """Where a label is neither called nor true, the answer that came nearest to it."""
        own = [case for case in cases if case.called % len(self.outputs) == subject]
        return balanced((case for case in own if subject in (case.called, case.truth)), count) or [
            max(own, key=lambda case: float(case.answer.outputs[subject]))
        ]

    def measured(self, cases: Sequence[Case], most: int) -> list[Case]:
        """Absences only where nothing is called: a flat line has no label either, so they hardly drop."""
        return super().measured(cases, most) or list(cases[: max(most, len(self.outputs))])

    def title(self, case: Case) -> str:
        label, absent = case.called % len(self.outputs), case.called >= len(self.outputs)
        threshold = self.model.values(torch.tensor(self.model.thresholds))[label]
        uncalled = "not called" if self.signed else "not called, with the evidence against it"
        call = (
            f"{self.outputs[label]} {uncalled if absent else 'called'}: "
            f"{self.value(case.answer.outputs, label)}, threshold {threshold:.3f}"
        )
        if case.answer.target is None:
            return call
        if case.truth is None:
            return f"{call}. True label: unknown"
        truth = "present" if case.truth == label else "absent"
        return f"{call}. True label: {truth} ({'wrong' if case.wrong else 'right'})"

    def value(self, outputs: Tensor, called: int) -> str:
        return f"p = {self.model.values(outputs)[called % len(self.outputs)]:.3f}"

    def context(self, answer: Answer) -> str:
        true, groups = self._true(answer), {"Called": self._called(answer)}
        if answer.target is not None:
            groups |= {"True": true == 1} | ({"Unknown": np.isnan(true)} if np.isnan(true).any() else {})
        lists = {name: ", ".join(np.array(self.outputs)[chosen]) for name, chosen in groups.items()}
        return " ".join(
            f"{name}: {shorten(names, LONGEST_LIST, placeholder=' …') or 'none'}."
            for name, names in lists.items()
        )

    def _called(self, answer: Answer) -> Any:
        return answer.outputs.numpy() > self.model.thresholds

    def _true(self, answer: Answer) -> Any:
        return np.full(len(self.outputs), np.nan) if answer.target is None else answer.target


class Numbers(Question):
    """With heat, each number is explained twice: by what raises it, and by what lowers it."""

    kind = "number"

    def __init__(self, model: TrainedModel, signed: bool) -> None:
        super().__init__(model, signed)
        sides = ("",) if signed else ("higher ", "lower ")
        self.calls = self.subjects = [side + name for side in sides for name in self.outputs]

    def cases(self, answer: Answer) -> list[Case]:
        nearest = (answer.by_example - answer.outputs).abs().argmin(0).tolist()
        return [Case(answer, nearest[call % len(nearest)], call, None) for call in range(len(self.calls))]

    def strength(self, outputs: Tensor) -> Tensor:
        values = self.model.config.task.values(outputs)
        return torch.cat([values, -values], 1)

    def score(self, outputs: Tensor, cases: Sequence[Case]) -> Tensor:
        return _picked(self.strength(outputs), [case.called for case in cases])

    def terms(self, case: Case) -> Terms:
        name = self.outputs[case.called]
        return Terms(f"Predicted {name}", f"raises {name}", f"lowers {name}")

    def examples(self, cases: Sequence[Case], subject: int, count: int) -> list[Case]:
        return balanced((case for case in cases if case.called == subject), count)

    def title(self, case: Case) -> str:
        side, output = divmod(case.called, len(self.outputs))
        name, value = self.outputs[output], self.value(case.answer.outputs, output)
        heat = f"What {('raises', 'lowers')[side]} {name}: predicted {value}"
        title = f"Predicted {name} {value}" if self.signed else heat
        true = self._true(case.answer)
        return title if true is None else f"{title}, true {self.value(true, output)}"

    def value(self, outputs: Tensor, called: int) -> str:
        number = float(self.strength(outputs[None])[0, called % len(self.outputs)])
        return np.format_float_positional(number, 3, fractional=False, trim="-")

    def _true(self, answer: Answer) -> Tensor | None:
        """A task's targets may be anything. They are numbers if the outputs that equal them have no loss."""
        if answer.target is None or answer.target.size != len(self.outputs):
            return None
        outputs = answer.target.reshape(1, -1).astype(np.float32)
        loss = self.model.config.task.losses(outputs, answer.target[None])
        return torch.from_numpy(outputs[0]) if np.allclose(loss, 0) else None


def _picked(outputs: Tensor, columns: Sequence[int]) -> Tensor:
    return outputs.gather(1, torch.tensor(columns)[:, None])[:, 0]


def question_of(model: TrainedModel, signed: bool = False) -> Question:
    """The outputs of a task with targets of its own kind are taken as numbers."""
    kinds: dict[str, type[Question]] = {Classes.kind: Classes, Labels.kind: Labels}
    return kinds.get(model.config.task.targets, Numbers)(model, signed)
