"""One call to explain, and which of many to show."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from ecgfed_plugins.commands.explain.answers import Answer


@dataclass(frozen=True, eq=False)
class Case:
    """`called` and `truth` number the calls of a `Question`. `example` stands for the whole answer."""

    answer: Answer
    example: int
    called: int
    truth: int | None

    @property
    def inputs(self) -> list[Tensor]:
        return [part[self.example] for part in self.answer.inputs]

    @property
    def wrong(self) -> bool:
        return self.truth not in (None, self.called)


def balanced(cases: Iterable[Case], count: int) -> list[Case]:
    """As many right as wrong where there are both, and from different records where possible."""
    known_first = sorted(cases, key=lambda case: case.truth is None)
    right, wrong = (_varied([case for case in known_first if case.wrong == side]) for side in (False, True))
    wrong = wrong[: max(count // 2, count - len(right))]
    return right[: count - len(wrong)] + wrong


def _varied(cases: list[Case]) -> list[Case]:
    """Every record's first case, then every record's second, and so on."""
    seen = Counter[str]()

    def turn(case: Case) -> int:
        seen[case.answer.record] += 1
        return seen[case.answer.record]

    return sorted(cases, key=turn)
