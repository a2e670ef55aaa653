"""The samples of a text file, parsed in blocks into one array."""

from __future__ import annotations

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import UnusableRecordError
from ecgfed_plugins.dataset.formats.files import open_text
from ecgfed_plugins.dataset.formats.limits import BLOCK_VALUES, check_size
from ecgfed_plugins.dataset.formats.stored import failing_as
from ecgfed_plugins.dataset.formats.text.clock import DAY, TIME_OF_DAY, is_time_of_day
from ecgfed_plugins.dataset.formats.text.shape import Column, Shape

if TYPE_CHECKING:
    import pandas as pd


def read_body(
    path: Path, shape: Shape, leads: list[Column], clock: Column | None, limit: int | None
) -> tuple[Floats, NDArray[np.float64]]:
    """The signal and, if there is a clock, its times. Cells without a digit are gaps; a footer is dropped."""
    import pandas as pd

    room = limit or _count_lines(path)
    check_size(len(leads), room, None)
    signal, times = np.empty((len(leads), room), np.float32), np.empty(room if clock else 0)
    filled, end, fault = 0, 0, None
    width = len(shape.columns)
    with open_text(path) as file, failing_as("broken table"):
        for _ in islice(file, shape.lines_above):
            pass
        blocks = pd.read_csv(
            file,
            sep=r"\s+" if shape.separator == " " else shape.separator,
            decimal=shape.decimal,
            names=range(width + 1),
            index_col=False,
            skipinitialspace=True,
            nrows=limit,
            chunksize=BLOCK_VALUES // width,
            low_memory=False,
        )
        for block in blocks:
            # A row that overflows its columns has shifted, so the spare column is read too.
            parsed = [_numbers(block[column.place], shape.decimal) for column in leads]
            values = np.array([numbers for numbers, _ in parsed])
            garbled = np.array([cells for _, cells in parsed]).any(axis=0) | block[width].notna().to_numpy()
            kept, good = np.ones(len(block), bool), ~garbled & ~np.isnan(values).all(axis=0)
            if clock:
                ticks = _times(block[clock.place], clock, shape.decimal)
                kept = good | garbled | ~np.isnan(ticks)
                good &= ~np.isnan(ticks)
                times[filled : filled + kept.sum()] = ticks[kept]
            signal[:, filled : filled + kept.sum()] = values[:, kept]
            rows = filled + kept.cumsum()
            if garbled.any() and not fault:
                fault = rows[garbled.argmax()], block.iloc[garbled.argmax()].dropna().tolist()
            end = rows[good][-1] if good.any() else end
            filled += kept.sum()
    if fault and (fault[0] <= end or not end):
        cells = " | ".join(map(str, fault[1]))[:150]
        raise UnusableRecordError(
            "broken table", f"sample {fault[0]} is not a row of {width} plain numbers: {cells}"
        )
    times = times[:end]
    return signal[:, :end], np.unwrap(times, period=DAY) if clock and is_time_of_day(clock) else times


def _count_lines(path: Path) -> int:
    with open_text(path) as file:
        return 1 + sum(block.count("\n") for block in iter(lambda: file.read(BLOCK_VALUES), ""))


def _numbers(cells: pd.Series, decimal: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The cells as numbers, and which of them have digits and yet are no number."""
    import pandas as pd

    if cells.dtype.kind in "fiu":
        return cells.to_numpy(np.float64), np.zeros(len(cells), bool)
    text = cells.astype("string").str.strip().str.strip("'").str.replace("\u2212", "-")
    plain = text.str.replace(".", "?").str.replace(",", ".") if decimal == "," else text
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return numbers, np.isnan(numbers) & text.str.contains(r"\d", na=False).to_numpy(bool)


def _times(cells: pd.Series, clock: Column, decimal: str) -> NDArray[np.float64]:
    if not is_time_of_day(clock):
        return _numbers(cells, decimal)[0]
    fields = cells.astype("string").str.replace(",", ".").str.extract(TIME_OF_DAY.pattern).fillna({0: "0"})
    return np.asarray(fields.astype("Float64").to_numpy(np.float64, na_value=np.nan) @ [3600, 60, 1])
