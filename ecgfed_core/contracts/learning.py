"""Contracts for the network, its objective and its explanations."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import Field

from ecgfed_core.contracts.plugin import Options, Plugin
from ecgfed_core.data.recording import Unit

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecgfed_core.config import RunConfig

# The name of one of the inputs that the run's task offers.
Input = str
LossFunction = Callable[["Tensor", "Tensor"], "Tensor"]


class Shape(Options):
    """What a network takes and gives. Every site of a run must have the same.

    `classes` names the outputs. An example is `samples` long, and `peak` is where its task aligns it.
    `unit` is what targets belong to, and so what is scored.
    """

    classes: list[str]
    leads: list[str]
    rate: float
    samples: int
    peak: int = 0
    unit: Unit = "beat"
    example: str = "beat"
    sizes: dict[str, list[int]] = Field({})

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def size_of(self, name: Input) -> tuple[int, ...]:
        """The shape of one example's input."""
        return (len(self.leads), self.samples) if name == "signal" else tuple(self.sizes[name])

    def differences(self, other: Shape) -> list[tuple[str, object, object]]:
        """Each key with its value here and there. Sizes follow from the rest."""
        return [
            (key, own, theirs)
            for key, own in self
            if key != "sizes" and own != (theirs := getattr(other, key))
        ]


class FeatureMap(NamedTuple):
    """A convolution's `features`, and the `logits` computed from that very tensor.

    `features` is (batch, steps, channels) or (batch, leads, steps, channels), and `centres` holds the
    middle of the samples that each step sees.
    """

    logits: Tensor
    features: Tensor
    centres: Tensor


class Measure(NamedTuple):
    """Something that a cardiologist would read off a record. `usual` is its normal range, in `unit`."""

    title: str
    unit: str = ""
    usual: tuple[float, float] | None = None
    leads: tuple[str, ...] = ()


class Model(Plugin):
    hook_point = "model"

    def inputs(self) -> tuple[Input, ...]:
        """The arguments of the network's `forward`, starting with `signal`. It is given no others."""
        return ("signal",)

    @abstractmethod
    def build(self, shape: Shape) -> nn.Module:
        """A network from `inputs` to (batch, shape.outputs) values, with randomness from PyTorch alone.

        If the model offers `ATTENTION`, the network's `attention` takes the same inputs and gives
        (batch, samples) or (batch, leads, samples) weights that sum to one for each example.
        If it offers `FEATURE_MAP`, its `feature_map` takes them too and gives a `FeatureMap`.
        If it offers `MEASURES`, its `readings` takes them and gives a column for each of its `measures`,
        and `measure_of_feature` says which of those each of its `fixed_features` comes from.

        A network that equals `trained_part(fixed_features(*inputs))` may have those two attributes. Sites
        then compute the features once. They must use no trained weight, and each example alone.
        docs/privacy.md says which networks train under DP, and which do so fastest.
        """

    def recipe(self, config: RunConfig, given: Collection[str]) -> Mapping[str, Any]:
        """Run-file keys that train it well, for a run that does not set them. `given` has those it does."""
        return {}

    def initialise(self, network: nn.Module) -> None:
        """Load pretrained weights. Only the server calls this, once, for the run's initial model."""

    def gains_from_bf16(self, device: str, batch_size: int) -> bool:
        """Whether training is faster in bf16 on a "cpu" or "cuda" device that has it in hardware."""
        return False


class Loss(Plugin):
    hook_point = "loss"

    # The kind of target that it takes, as a task names it.
    targets: ClassVar[str] = "class"

    @abstractmethod
    def build(self, class_counts: Tensor) -> LossFunction:
        """A function from outputs and targets to one loss per example, each blind to the others.

        `class_counts` sums the task's counts, as the sites released them. It may hold zeros, and noise.
        """

    def build_at_site(self, class_counts: Tensor, own_counts: Tensor) -> LossFunction:
        """What a site calls. `own_counts` is what it released itself, so it may hold noise too."""
        return self.build(class_counts)


class Explainer(Plugin):
    hook_point = "explainer"

    @abstractmethod
    def explain(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        """Weights shaped like the signal: never negative, and summing to one for each example."""
