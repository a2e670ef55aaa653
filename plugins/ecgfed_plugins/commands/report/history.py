"""A run's `history.csv`, reduced to what a page can show."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ecgfed_core import EcgfedError, cell

MOST_POINTS = 250
_WORDS = ["site", "status", "reason"]
_MEANS = ["train_loss", "skill", "validation", "bytes_up", "bytes_down", "seconds"]
_VALIDATION = "validation_"
_PEAKS = ["epsilon", "suspended"]
_TROUBLE = ["suspended", "rejected", "withheld", "missed", "skipped"]


@dataclass(frozen=True)
class History:
    """`curves[column]` has a row for each `step` rounds and a column for each site, with folds averaged.

    Its `validation` is the score called `tracked`.
    """

    curves: pd.DataFrame
    tracked: str
    step: int
    events: list[dict[str, Any]]

    @classmethod
    def read(cls, paths: Iterable[Path], sites: Iterable[str], scores: Collection[str]) -> History | None:
        """It follows the first of `scores` that the file does."""
        found = {fold: _read(path, scores) for fold, path in enumerate(paths) if path.exists()}
        tables = [table.assign(fold=fold) for fold, (table, _) in found.items() if len(table)]
        if not tables:
            return None
        rows, names = pd.concat(tables), {cell(site): site for site in sites}
        rows["site"] = rows["site"].astype("category").cat.rename_categories(names)
        rows["suspended"] = (rows["status"] == "suspended").astype(float)
        last = rows["round"].max()
        step = int(-(-last // MOST_POINTS))
        spans = rows.groupby([np.minimum(-(-rows["round"] // step) * step, last), "site"], observed=True)
        curves = spans[_MEANS].mean().join(spans[_PEAKS].max()).unstack()
        events = (
            rows[rows["status"].isin(_TROUBLE)]
            .groupby(["fold", "site", "status"], observed=True)
            .agg(
                rounds=("round", "nunique"),
                first=("round", "min"),
                last=("round", "max"),
                why=("reason", "first"),
            )
            .reset_index()
            .sort_values(["fold", "first"], kind="stable")
        )
        # A failure is quoted in full, and may name a file or a record.
        events["why"] = events["why"].astype(str).mask(events["status"] == "missed", "no usable answer")
        return cls(curves, found[min(found)][1], step, events.to_dict("records"))


def _read(path: Path, scores: Collection[str]) -> tuple[pd.DataFrame, str]:
    try:
        columns = pd.read_csv(path, nrows=0).columns
        followed = [name.removeprefix(_VALIDATION) for name in columns if name.startswith(_VALIDATION)]
        tracked = [*(key for key in scores if key in followed), *followed, *scores][0]
        numbers = [_VALIDATION + tracked if name == "validation" else name for name in (*_MEANS, "epsilon")]
        types = {"round": int} | dict.fromkeys(_WORDS, "category") | dict.fromkeys(numbers, float)
        # A site may well be called NA.
        blanks = {column: [""] for column in numbers}
        table = pd.read_csv(path, usecols=list(types), dtype=types, keep_default_na=False, na_values=blanks)
        return table.rename(columns={_VALIDATION + tracked: "validation"}), tracked
    except ValueError as error:
        raise EcgfedError(f"{path} is damaged ({error}). Restore it, or delete it to do without.") from None
