"""Everything that the server and a site can say to each other, and its form in bytes."""

import json
from typing import Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field, model_validator
from safetensors import SafetensorError

from ecgfed_core.contracts import Options, Shape, Spend
from ecgfed_core.contracts.suspension import Health
from ecgfed_core.contracts.task import Detail, Statistics
from ecgfed_core.data.comparison import Difference
from ecgfed_core.errors import RefusedMessageError


class Hello(Options):
    """The server asks a site to introduce itself."""


class Introduction(Options):
    shape: Shape
    size: int = Field(ge=0)
    unit: str = Field(pattern="^[a-z]{1,20}$")
    class_counts: list[float]
    size_raised_by: int = Field(0, ge=0)
    counts_noise: float = Field(0.0, ge=0)
    device: str
    precision: str
    simulated: bool = False
    # How many the run has, as the site was told.
    sites: int = Field(1, ge=1)
    # The held-out sets that are too small for their counts to leave the site.
    withholds: list[Literal["validation", "test"]] = Field([])
    # How many labels outside the run its operator leaves out. A private run is not told.
    waived: int | None = None
    # What leaves about its held-out patients. Unless that is exact, it leaves once, and health never does.
    held_out: Literal["exact", "noised", "none"] = "exact"


class Change(Options):
    """What a round adds to the model: `payload / divisor`. Round 0's is the initial model, in the clear.

    A round in which nothing could be combined has no payload.
    """

    round: int
    payload: bytes | None = None
    divisor: float = Field(1.0, gt=0)
    # How many sites' updates an encrypted payload adds up.
    sites: int = 0


class Snapshot(Options):
    """The global model and the aggregator's state after `round`.

    Where the server must not learn the model, `payload` is sealed so that only sites can open it.
    """

    round: int
    payload: bytes
    skipped_steps: int = 0


Duty = Literal["train", "watch", "tune", "finish"]


class Instruction(Options):
    """One exchange serves a round: catch up on `snapshot` and `changes`, score that model, do the duty."""

    duty: Duty
    snapshot: Snapshot | None = None
    changes: list[Change]
    # Whether to send a snapshot back, for a site that is away.
    wants_snapshot: bool = False
    class_counts: list[float]
    # Whether it is the run's only site, whose model is its own already.
    alone: bool = False
    # What the task chose on validation data.
    tuned: list[float] | None = None
    share: float = Field(0.0, ge=0, le=1)
    # As the site last reported them, so that it notices a state that was rolled back.
    steps_spent: int = 0

    def detail(self, part: str) -> Detail:
        """Of the statistics that it asks for on the "validation" or "test" set."""
        return "test" if part == "test" else "tuning" if self.duty == "tune" else "round"


Withheld = Literal[
    "update is not finite",
    "local model's outputs overflow",
    "update is too large to encrypt",
    "privacy budget is spent",
]


class Adaptation(Options):
    """How a site's own model fared. It has `test` statistics if the site uses it."""

    outcome: Literal["favoured", "not favoured", "diverged", "few patients", "missing class"]
    test: Statistics | None = None

    @model_validator(mode="after")
    def _is_tested_if_used(self) -> Self:
        if (self.outcome == "favoured") != bool(self.test):
            raise ValueError("only a model that is used has test statistics")
        return self


class Report(Options):
    validation: Statistics
    test: Statistics | None = None
    adaptation: Adaptation | None = None
    # The test score of the model that a real site uses, less that of one that it trained alone.
    gain: Difference | None = None
    health: Health | None = None
    train_loss: float | None = None
    update: bytes | None = None
    snapshot: Snapshot | None = None
    withheld: Withheld | None = None
    spent: Spend | None = None
    skipped_steps: int = 0
    # Whether the global model fails on made-up inputs, and for how many held-out examples it has no output.
    diverged: bool = False
    unscored: dict[Literal["validation", "test"], int] = Field({})


def pack(content: Options) -> bytes:
    """JSON for the structure and raw arrays for the bytes in it, framed by safetensors."""
    parts: dict[str, bytes] = {}

    def stash(blob: bytes) -> dict[str, str]:
        parts[key := str(len(parts))] = blob
        return {"$blob": key}

    parts["json"] = json.dumps(content.model_dump(), default=stash, separators=(",", ":")).encode()
    return safetensors.numpy.save({key: np.frombuffer(blob, np.uint8) for key, blob in parts.items()})


def unpack[Content: Options](packed: bytes, kind: type[Content]) -> Content:
    try:
        parts = {key: array.tobytes() for key, array in safetensors.numpy.load(packed).items()}
        table = json.loads(parts["json"], object_hook=lambda d: parts[d["$blob"]] if "$blob" in d else d)
        return kind.model_validate(table)
    except SafetensorError, KeyError, TypeError, ValueError, RecursionError:
        raise RefusedMessageError(f"it is not a valid {kind.__name__.lower()}") from None
