"""Signals as text: a row for each sample and a column for each lead."""

from pathlib import Path

import numpy as np

from ecgfed_plugins.dataset.formats.channels import ecg_channels, is_lead
from ecgfed_plugins.dataset.formats.limits import check_size
from ecgfed_plugins.dataset.formats.stored import Stored
from ecgfed_plugins.dataset.formats.text.body import read_body
from ecgfed_plugins.dataset.formats.text.clock import clock_columns, place_samples, seconds_in
from ecgfed_plugins.dataset.formats.text.shape import find_shape
from ecgfed_plugins.dataset.formats.text.titles import stated_rate, stated_scale
from ecgfed_plugins.dataset.formats.units import scale_of

RATE_AGREEMENT = 0.01


def read_text(path: Path, limit: int | None) -> Stored:
    shape = find_shape(path)
    clocks = clock_columns(shape.columns)
    clock = max(clocks, key=lambda column: seconds_in(column) is not None, default=None)
    # An empty column is a lead that came off, unless it only follows a trailing separator.
    last = max((column.place for column in shape.columns if column.cells or is_lead(column.name)), default=0)
    others = [
        column
        for column in shape.columns[: last + 1]
        if column not in clocks
        and (is_lead(column.name) or column.numbers or (column.place and not column.cells))
    ]
    leads = [others[index] for index in ecg_channels([column.name for column in others])]
    signal, times = read_body(path, shape, leads, clock, limit)
    rate = stated_rate(shape.titles)
    if clock:
        places, timed = place_samples(times, seconds_in(clock))
        if places is not None:
            check_size(len(signal), places[-1], timed)
            spread = np.full((len(signal), places[-1] + 1), np.nan, np.float32)
            spread[:, places] = signal
            signal = spread
        # A file that contradicts itself states no rate.
        rate = None if rate and timed and abs(timed / rate - 1) > RATE_AGREEMENT else rate or timed
    scale = stated_scale(shape.titles)
    scales = [scale_of(column.unit) if column.unit else scale for column in leads]
    return Stored(signal, rate, [column.name for column in leads], scales)
