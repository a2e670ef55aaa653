"""The two kinds of explanation: heat on the trace, and the clinical measures behind a call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ecgfed_core.contracts import Explainer
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.commands.explain.contributions import ByMeasure, Contributions
from ecgfed_plugins.commands.explain.faithfulness import measure
from ecgfed_plugins.commands.explain.measure_figures import measure_figures
from ecgfed_plugins.commands.explain.questions import Question
from ecgfed_plugins.commands.explain.reasons import breakdown
from ecgfed_plugins.commands.explain.strips import Strip, StripMaker


class Explained(NamedTuple):
    """`figures` go into the data file. The page's `template` gets them and the `facts`."""

    figures: dict[str, Any]
    strip_of: Callable[[Case], Strip]
    template: str
    facts: dict[str, Any]


def by_heat(question: Question, explainer: Explainer, measured: Sequence[Case]) -> Explained:
    figures = measure(question, explainer, measured)
    constants = Constants(**figures["constant"])
    own_shares = "lead_weights" in figures["all"] and not constants.lead_weights
    return Explained(figures, StripMaker(question, explainer, constants, own_shares).of, "heat.html", {})


def by_measure(
    question: Question, explainer: ByMeasure, measured: Sequence[Case], shown: Sequence[Case]
) -> Explained:
    cases = list(dict.fromkeys([*measured, *shown]))
    contributions, maker = Contributions.of(question, explainer, cases), StripMaker(question)
    parts = {case: breakdown(contributions, row) for row, case in enumerate(cases)}
    further = {
        name: [
            (f"{_place(case)}: {question.title(case)}", parts[case])
            for case in measured
            if case.called == call and case not in shown
        ]
        for call, name in enumerate(question.subjects)
    }
    facts = {
        "further": further,
        "known_measures": contributions.measures,
        "noised": question.model.config.privacy.promise() is not None,
    }
    return Explained(
        measure_figures(contributions, len(measured)),
        lambda case: replace(maker.of(case), breakdown=parts[case]),
        "measures.html",
        facts,
    )


def _place(case: Case) -> str:
    starts = case.answer.seconds
    return (
        f"{case.answer.record}, from {starts[case.example]:.0f} s" if len(starts) > 1 else case.answer.record
    )
