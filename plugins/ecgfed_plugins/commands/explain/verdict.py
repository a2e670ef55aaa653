"""What an explanation opens with: the run, its model's test scores, and whether to trust what follows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from ecgfed_core import RunConfig, RunFolder, counted, describe_privacy, figure
from ecgfed_plugins.commands.explain.summary import ALIKE
from ecgfed_plugins.commands.report.caveats import doubts_the_whole_model
from ecgfed_plugins.commands.report.class_names import describe_weakest, meanings
from ecgfed_plugins.commands.report.scoring import Scoring, in_a_sentence

FEWEST_CASES = 10
Trust = Literal["yes", "partly", "no"]
_OPENINGS: dict[Trust, str] = {
    "yes": "You can trust this explanation.",
    "partly": "Trust this explanation only in part.",
    "no": "Do not trust this explanation.",
}


class Verdict(NamedTuple):
    trust: Trust
    reason: str

    @property
    def opening(self) -> str:
        return _OPENINGS[self.trust]

    def __str__(self) -> str:
        return f"{self.opening} {self.reason}"


@dataclass(frozen=True)
class Background:
    """`doubts` say where the model's test scores are no better than chance."""

    run: str
    scores: str
    doubts: Sequence[str] = ()
    meanings: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: RunFolder, config: RunConfig, site: str | None) -> Self:
        if not folder.metrics.exists():
            return cls(f"Run {folder.path.resolve().name}.", "The folder holds no test scores.")
        metrics = folder.read_metrics()
        meant, privacy = meanings(config.table(), metrics), metrics["privacy"]
        data = " + ".join(member.name for member in config.dataset.members())
        run = (
            f"Run {folder.path.resolve().name}: {config.model.name} on {data}, "
            f"{counted(len(metrics['sites']), 'site')}, {counted(config.rounds, 'round')}, "
            f"{describe_privacy(privacy) if privacy else 'without differential privacy'}."
        )
        if not Scoring.of(metrics).has_scores(metrics["test"]):
            return cls(run, "The run has no test scores, so nothing shows how often it is right.", (), meant)
        doubts = [] if site else [*config.task.chance_notes(metrics["test"]), *_never_found(metrics["test"])]
        return cls(run, _scores(metrics, meant, site), doubts, meant)


def _never_found(test: Mapping[str, Any]) -> list[str]:
    """However few its cases, which a test against chance needs many of."""
    rows = test.get("per_class", {})
    missed = [name for name, row in rows.items() if row.get("recall", row.get("sensitivity")) == 0]
    return [f"It found no test case of {', '.join(missed)}."] if missed else []


def _scores(metrics: Mapping[str, Any], meant: Mapping[str, str], site: str | None) -> str:
    scoring, test = Scoring.of(metrics), metrics["test"]
    scores = " and ".join(
        f"its {in_a_sentence(scoring.titles[key])} is {figure(test[key])}" for key in scoring.headline
    )
    sentences = [
        f"On {'simulated ' * metrics['simulated_data']}test {test['unit']}s {scores}.",
        describe_weakest(metrics, meant),
        f"These are the shared model's scores, and not those of {site}'s local one." if site else "",
        "These are the scores of the folds' models." if "folds" in metrics else "",
        "The same people were in training and test, which flatters them." * (metrics["split"] == "beat"),
    ]
    return " ".join(filter(None, sentences))


def verdict(figures: Mapping[str, Any], doubts: Sequence[str] = ()) -> Verdict:
    by_measure = "measures" in figures
    shown = "the named measures" if by_measure else "the coloured parts of the trace"
    failed = [name for name, group in figures["called"].items() if not group["passes"]]
    if not by_measure and figures["constant"]["timing"]:
        return Verdict("no", "It marks the same times whatever the ECG, so it says nothing of a patient.")
    if not figures["all"]["passes"] or len(failed) == len(figures["called"]):
        return Verdict("no", f"The check below does not show that the model's answers depend on {shown}.")
    if any(map(doubts_the_whole_model, doubts)):
        return Verdict("no", "It shows what the model uses, but the model is not shown to beat chance.")
    limits = []
    # Among classes one always fails: that of a flat line, or of a record with every measure usual.
    if len(failed) > (figures["explained"] == "class"):
        limits.append(f"that is not shown for {', '.join(failed)}")
    if not by_measure and figures["randomised_correlation"] > ALIKE:
        limits.append("an untrained network is coloured much the same")
    if figures["data"] == "test" and figures["all"]["cases"] < FEWEST_CASES:
        limits.append(f"the check rests on only {counted(figures['all']['cases'], 'case')}")
    if doubts:
        limits.append("some of the model's test scores are poor")
    passed = f"The model's answers depend on {shown}"
    if limits:
        return Verdict("partly", f"{passed}, but {', and '.join(limits)}.")
    return Verdict("yes", f"{passed}. That shows what the model uses, and not that an answer is right.")
