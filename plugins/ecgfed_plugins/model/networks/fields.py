"""A record's fields, such as age, on a scale that needs no statistic of other patients."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The middle and the spread of each.
SCALES = {"age": (60.0, 20.0), "sex": (0.5, 0.5)}


def scaled_fields(names: Sequence[str], fields: Sequence[Tensor]) -> list[Tensor]:
    """Each is of order one. An unknown value, NaN, becomes zero."""
    return [_scaled(name, field).nan_to_num(0, 0, 0) for name, field in zip(names, fields, strict=True)]


def _scaled(name: str, field: Tensor) -> Tensor:
    if name.lower() in SCALES:
        middle, spread = SCALES[name.lower()]
        return (field - middle) / spread
    # Its unit is unknown, so large values count by their logarithm.
    return torch.asinh(field) / 2
