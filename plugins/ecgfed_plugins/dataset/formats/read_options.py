"""What a user can say about files that do not say it themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ecgfed_core import EcgfedError

Option = Literal["rate", "units", "leads"]

_VALUES = {"rate": "HZ", "units": "uV (or mV, V, or the units in a millivolt)", "leads": """'["I", "II"]'"""}


@dataclass(frozen=True)
class ReadOptions:
    """`rate` is in Hz; `units` is "mV", "uV", "V" or the units in a millivolt; `leads` names the columns."""

    rate: float | None = None
    units: str | float | None = None
    leads: Sequence[str] | None = None


class NeedsOptionError(EcgfedError):
    """A file cannot be read until `option` is given. `problem` is a sentence that names it and the cause."""

    def __init__(self, path: Path, option: Option, cause: str) -> None:
        super().__init__(path, option, cause)
        self.option, self.problem = option, f"{path} {cause}."

    def __str__(self) -> str:
        return f"{self.problem} Use --set dataset.{self.option}={_VALUES[self.option]}."
