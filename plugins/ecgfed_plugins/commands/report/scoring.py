"""What a finished run's scores are, from its `metrics.json` alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from ecgfed_plugins.shared.scores.errors import ERROR_SCORES
from ecgfed_plugins.shared.scores.labels import MACRO_SCORES
from ecgfed_plugins.shared.scores.tally import SCORES

Targets = Literal["class", "labels", "number", "other"]

# Folders from before there were tasks do not name theirs.
_UNNAMED = {"name": "single_label", "score_titles": SCORES, "lower_is_better": False}
# Another party's task may have one of these kinds of target and scores of its own, so the scores decide.
_SCORES_OF: dict[Targets, set[str]] = {
    "class": {*SCORES, "confusion", "per_class"},
    "labels": {*MACRO_SCORES, "per_class"},
    "number": {*ERROR_SCORES, "support"},
}
OF_MEAN = "mae_of_mean"


@dataclass(frozen=True)
class Scoring:
    """Equal for runs whose scores may stand in one column.

    `subject` names the outputs where scores may be in their units, as an error in age is in years.
    """

    task: str
    targets: Targets
    subject: str
    titles: Mapping[str, str]
    lower_is_better: bool

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> Self:
        task, test = metrics.get("task", _UNNAMED), metrics["test"]
        kinds = (kind for kind, keys in _SCORES_OF.items() if keys <= test.keys())
        targets: Targets = next(kinds, "other")
        subject = "" if targets in ("class", "labels") else ", ".join(metrics["classes"])
        # Its own title reads well only after the error's.
        titles = task["score_titles"] | (
            {OF_MEAN: "Error of predicting the mean"} if targets == "number" else {}
        )
        return cls(task["name"], targets, subject, titles, task["lower_is_better"])

    @property
    def name(self) -> str:
        return f"{self.task} ({self.subject})" if self.subject else self.task

    @property
    def leading(self) -> str:
        return next(iter(self.titles))

    @property
    def headline(self) -> list[str]:
        """The scores to show where there is room for two."""
        return list(self.titles)[:2]

    @property
    def are_fractions(self) -> bool:
        return self.targets in ("class", "labels")

    def axis(self, key: str, prefix: str = "") -> str:
        """A score's name where it stands alone. Only of the leading one is the better direction known."""
        title = self.titles.get(key, key)
        title = f"{prefix} {in_a_sentence(title)}" if prefix else title
        title += f" in {self.subject}" if self.targets == "number" else ""
        return f"{title} (lower is better)" if self.lower_is_better and key == self.leading else title

    def size(self, scores: Mapping[str, Any]) -> int | None:
        """How many beats or records a table of scores is of, where it says."""
        if self.targets == "class":
            return sum(row["support"] for row in scores["per_class"].values())
        return scores["support"] if self.targets == "number" else None

    def has_scores(self, scores: Mapping[str, Any] | None) -> bool:
        if scores and self.targets == "labels" and "noise" not in scores:
            return any(row["known"] for row in scores["per_class"].values())
        return bool(scores and any(scores[key] is not None for key in self.titles))


def in_a_sentence(title: str) -> str:
    """Without its capital, unless it begins with a name such as AUROC or G-mean."""
    return title[0].lower() + title[1:] if title[1:2].islower() else title
