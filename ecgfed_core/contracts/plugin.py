"""What all plugins share: a name, validated options, and what they need of each other."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from ecgfed_core.config import RunConfig


@dataclass(frozen=True)
class Capability:
    """Something a plugin can need. Without `offered_by`, a run has it unless a plugin rules it out."""

    description: str
    offered_by: str | None = None


ANNOTATIONS = Capability("beat annotations", offered_by="dataset")
ATTENTION = Capability("attention weights", offered_by="model")
FEATURE_MAP = Capability("a feature map along time", offered_by="model")
MEASURES = Capability("clinical measures that it decides from", offered_by="model")
PLAINTEXT_UPDATES = Capability("updates that the server can read")
BATCH_STATISTICS = Capability("statistics of whole batches, as BatchNorm keeps")
EXACT_COUNTS = Capability("exact counts of the training data's classes")
WHOLE_RECORD = Capability("features drawn from a whole record")


class Options(BaseModel):
    """A table of a run file: typed strictly, closed to unknown keys, and never changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


class Plugin(Options):
    """A plugin's fields are its options, and its docstring's first line is its summary."""

    hook_point: ClassVar[str]
    name: ClassVar[str]
    # Optional modules that a run needs, each with the extra of ecgfed that installs it.
    extras: ClassVar[Mapping[str, str]] = {}

    def needs(self) -> Mapping[Capability, str]:
        """What the run must have, each with a sentence on the way out where it does not."""
        return {}

    def offers(self) -> Collection[Capability]:
        return ()

    def rules_out(self) -> Collection[Capability]:
        return ()

    def settled(self, config: RunConfig) -> Self:
        """The plugin with its "auto" options decided, so that config.toml shows what ran."""
        return self

    def problems(self, config: RunConfig) -> Iterable[str]:
        """Other reasons to refuse the run before any work, each with its way out."""
        return ()

    def notes(self, config: RunConfig) -> Iterable[str]:
        """What the user must be told with every result of the run."""
        return ()

    def members(self) -> Sequence[Plugin]:
        """The plugins that this one is made of, where a run file lists several."""
        return [self]

    @property
    def title(self) -> str:
        return f"{self.hook_point} '{self.name}'"

    def table(self) -> dict[str, Any]:
        """The plugin as a run file would spell it."""
        return {"name": self.name, **self.model_dump(exclude_none=True, by_alias=True)}
