"""The samples of a text file, parsed in blocks into one array."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Floats
from ecgfed_plugins.dataset.formats.files import open_text
from ecgfed_plugins.dataset.formats.limits import BLOCK_VALUES, check_size
from ecgfed_plugins.dataset.formats.stored import failing_as
from ecgfed_plugins.dataset.formats.text.cells import TIME_OF_DAY
from ecgfed_plugins.dataset.formats.text.clock import DAY, is_time_of_day
from ecgfed_plugins.dataset.formats.text.shape import Column, Shape

if TYPE_CHECKING:
    import pandas as pd

FOOTER_ROWS = 30


def read_body(
    path: Path, shape: Shape, leads: list[Column], clock: Column | None, limit: int | None
) -> tuple[Floats, NDArray[np.float64]]:
    """The signal and, if there is a clock, its times. Cells without a digit are gaps; a footer is dropped."""
    room = limit or _count_lines(path)
    check_size(len(leads), room, None)
    signal, times = np.empty((len(leads), room), np.float32), np.empty(room if clock else 0)
    filled, end, fault = 0, 0, None
    with failing_as("broken table"):
        for block in _blocks(path, shape, limit):
            parsed = [_numbers(block[column.place]) for column in leads]
            values = np.array([numbers for numbers, _ in parsed])
            _refuse_grouped_digits(values)
            overflowing = block[len(shape.columns)].notna().to_numpy()
            garbled = np.any([cells for _, cells in parsed], axis=0) | overflowing
            kept, good = np.ones(len(block), bool), ~garbled & ~np.isnan(values).all(axis=0)
            if clock:
                ticks = _times(block[clock.place], clock)
                kept = good | garbled | ~np.isnan(ticks)
                good = ~garbled & ~np.isnan(ticks)
                times[filled : filled + kept.sum()] = ticks[kept]
            signal[:, filled : filled + kept.sum()] = values[:, kept]
            rows = filled + kept.cumsum()
            if garbled.any() and not fault:
                fault = rows[garbled.argmax()], block.iloc[garbled.argmax()].dropna().tolist()
            end = rows[good][-1] if good.any() else end
            filled += int(kept.sum())
    if fault and (fault[0] <= end or filled - end > FOOTER_ROWS or not end):
        cells = " | ".join(map(str, fault[1]))[:150]
        raise UnusableRecordError("broken table", f"sample {fault[0]} is not a row of plain numbers: {cells}")
    times = times[:end]
    if clock and is_time_of_day(clock):  # Past midnight.
        times[~np.isnan(times)] = np.unwrap(times[~np.isnan(times)], period=DAY)
    return signal[:, :end], times


def _blocks(path: Path, shape: Shape, limit: int | None) -> Iterator[pd.DataFrame]:
    """With a spare column, where a row that has shifted shows."""
    import pandas as pd

    with open_text(path) as file, warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
        for _ in range(shape.lines_above):
            file.readline()
        yield from pd.read_csv(
            file,
            sep=r"\s+" if shape.separator == " " else shape.separator,
            decimal=shape.decimal,
            names=range(len(shape.columns) + 1),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=not shape.blank_lines_are_gaps,
            na_values=["#DIV/0!"],
            nrows=limit,
            chunksize=BLOCK_VALUES // len(shape.columns),
            low_memory=False,
        )


def _refuse_grouped_digits(values: NDArray[np.float64]) -> None:
    """Among whole numbers up to 999, "1.273" and "1,273" are thousands."""
    sizes = np.abs(values[np.isfinite(values)])
    whole = sizes == np.rint(sizes)
    if (
        len(whole) / 10 < whole.sum() < len(whole)
        and (parted := sizes[~whole]).min() >= 1
        and 20 * np.median(parted) < sizes.max() < 1000
    ):
        raise UnusableRecordError(
            "broken table", f"{parted[0]} may be thousands. Save it without separators in numbers"
        )


def _count_lines(path: Path) -> int:
    with open_text(path) as file:
        return 1 + sum(block.count("\n") for block in iter(lambda: file.read(BLOCK_VALUES), ""))


def _numbers(cells: pd.Series) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The cells as numbers, and which of them have digits and yet are no number."""
    import pandas as pd

    if cells.dtype.kind in "fiu":
        return cells.to_numpy(np.float64), np.zeros(len(cells), bool)
    text = cells.astype("string").str.strip().str.strip("'").str.replace("\u2212", "-")
    commas = text.str.contains(",").sum() > text.str.contains(".", regex=False).sum()
    plain = text.str.replace(".", "?").str.replace(",", ".") if commas else text
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return numbers, np.isnan(numbers) & text.str.contains(r"\d", na=False).to_numpy(bool)


def _times(cells: pd.Series, clock: Column) -> NDArray[np.float64]:
    if not is_time_of_day(clock):
        return _numbers(cells)[0]
    fields = cells.astype("string").str.replace(",", ".").str.extract(TIME_OF_DAY.pattern).fillna({0: "0"})
    return np.asarray(fields.astype("Float64").to_numpy(np.float64, na_value=np.nan) @ [3600, 60, 1])
