"""The server's state between rounds."""

from collections import Counter
from math import hypot
from pathlib import Path

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from ecgfed_core.contracts import Shape, Spend, Standing, Statistics
from ecgfed_core.data.comparison import Difference
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.history import Row
from ecgfed_core.federation.messages import Adaptation, Introduction, Report
from ecgfed_core.storage import FORMAT, check_format, write_file


class Member(BaseModel):
    """What the server knows of a site. `applied` is the last change that the site has confirmed."""

    introduction: Introduction
    standing: Standing = Standing()
    applied: int = -1
    spent: Spend | None = None
    suspended_rounds: list[int] = []


class Final(BaseModel):
    """A site's statistics for the final model."""

    validation: Statistics
    test: Statistics
    adaptation: Adaptation | None = None
    gain: Difference | None = None

    @classmethod
    def of(cls, report: Report) -> Final:
        return cls.model_validate(report, from_attributes=True)


class Checkpoint(BaseModel):
    """The state after `round`. It holds no weights. Aliases are the keys of older checkpoints."""

    format: int = FORMAT
    round: int = 0
    # The number of values in an update.
    weights: int
    members: dict[str, Member]
    notes: list[str] = Field([], validation_alias=AliasChoices("notes", "doubts"))
    tuned: list[float] | None = Field(None, validation_alias=AliasChoices("tuned", "lifts"))
    # The sites at which training has diverged since a round was last combined, and how.
    diverged: dict[str, str] = {}
    # The last round's rows, which await their validation figures, and the bytes of history.csv before them.
    recent: list[Row] = []
    settled_bytes: int = 0
    totals: Counter[str] = Counter()
    seconds: float = 0.0
    # So that a site that missed the end can come later, without the others.
    final: dict[str, Final] = {}

    @property
    def shape(self) -> Shape:
        return next(iter(self.members.values())).introduction.shape

    @property
    def counts(self) -> list[float]:
        """The sum of those that the sites released. One below its noise would give a class a wild weight."""
        each = [member.introduction.class_counts for member in self.members.values()]
        counts: list[float] = np.sum(each, 0).clip(self.counts_noise).tolist()
        return counts

    @property
    def counts_noise(self) -> float:
        return hypot(*(member.introduction.counts_noise for member in self.members.values()))

    @property
    def applied(self) -> dict[str, int]:
        return {site: member.applied for site, member in self.members.items()}

    @property
    def suspended(self) -> list[str]:
        return [site for site, member in self.members.items() if member.standing.suspended_for]

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        try:
            checkpoint = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise EcgfedError(
                f"{path} is damaged or from a newer ecgfed. Restore it from a copy, upgrade, or start anew."
            ) from None
        check_format(path, checkpoint.format)
        return checkpoint.model_copy(update={"format": FORMAT})

    def save(self, path: Path) -> None:
        write_file(path, self.model_dump_json().encode())
