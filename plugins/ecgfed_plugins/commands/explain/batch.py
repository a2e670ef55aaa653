"""Cases as a network's inputs: their weights, and the same inputs with something taken away."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor, nn

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Explainer, Floats, Shape
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.masks import Mask
from ecgfed_plugins.commands.explain.questions import Question
from ecgfed_plugins.explainer.evidence import flat_line, recorded, waveforms

# Unsmoothed, gradients pick lone samples, and masking those makes spikes that upset any model.
SMOOTHING_MS = 20
# A network gets so many examples at once, or fewer if they are longer than so many samples.
BATCH, USUAL_SAMPLES = 64, 1000
# In weights.
SMALL_NETWORK = 2_000_000


@dataclass(frozen=True)
class Batch:
    question: Question
    inputs: list[Tensor]
    called: Tensor

    @classmethod
    def of(cls, question: Question, cases: Sequence[Case]) -> Batch:
        inputs = [torch.stack(parts) for parts in zip(*(case.inputs for case in cases), strict=True)]
        return cls(question, inputs, torch.tensor([case.called for case in cases]))

    @cached_property
    def recorded(self) -> Mask:
        return recorded(self.inputs[0]).numpy()

    @property
    def named(self) -> dict[str, Tensor]:
        return dict(zip(self.question.model.config.model.inputs(), self.inputs, strict=True))

    def weights(self, explainer: Explainer, network: nn.Module | None = None) -> Floats:
        """Smoothed. `network` stands in for the model's."""
        model, raw = self.question.model, torch.zeros_like(self.inputs[0])
        whole = model.network if network is None else network
        for classifier, rows, classes in self.question.as_classes(whole, self.called):
            for own, targets in zip(rows.split(self._size), classes.split(self._size), strict=True):
                raw[own] = self._explained(
                    explainer, classifier, [part[own] for part in self.inputs], targets
                )
        return smoothed(raw, model.shape)

    def on_signal(self, weights: Floats) -> Floats:
        """Without what fell on padding or a missing lead, which says nothing of the patient."""
        if self.recorded.all():
            return weights
        kept = weights * self.recorded
        return np.asarray(kept / kept.sum((1, 2), keepdims=True).clip(1e-12), np.float32)

    @torch.no_grad()
    def through(self, function: Callable[..., Tensor], inputs: Sequence[Tensor] = ()) -> Tensor:
        """The network or one of its methods, on the cases' own inputs unless others are given."""
        parts = zip(*(part.split(self._size) for part in inputs or self.inputs), strict=True)
        with _threads_for(self.question.model.network):
            return torch.cat([function(*part) for part in parts])

    def strength(self, inputs: Sequence[Tensor]) -> Floats:
        """Of each case's call: its probability, or the number with the call's sign."""
        model = self.question.model
        outputs = self.through(model.network, inputs) + torch.from_numpy(model.offset)
        return self.question.strength(outputs).gather(1, self.called[:, None])[:, 0].numpy()

    def masked(self, mask: Mask) -> list[Tensor]:
        """With these steps flat in the median beat too: a difference between the two would be a new wave."""
        hidden = torch.from_numpy(mask)
        return [
            self._flat[place].where(hidden, part) if place in self._flat else part
            for place, part in enumerate(self.inputs)
        ]

    def on_time(self) -> list[Tensor] | None:
        """With both RR intervals at the nearest mean that the model sees; None if it sees no rhythm."""
        named = self.named
        if (rr := named.get("rr")) is None:
            return None
        usual = named["rr_means"][:, :1] if "rr_means" in named else rr.mean(1, keepdim=True)
        return list((named | {"rr": usual.expand_as(rr)}).values())

    def shuffled(self, name: str, rng: np.random.Generator) -> list[Tensor]:
        """With one input dealt out anew among the cases."""
        order = torch.from_numpy(rng.permutation(len(self.called)))
        return [part[order] if own == name else part for own, part in self.named.items()]

    @cached_property
    def _flat(self) -> dict[int, Tensor]:
        return {place: flat_line(self.inputs[place]) for place in waveforms(self.inputs)}

    @property
    def _size(self) -> int:
        return max(1, min(BATCH, BATCH * USUAL_SAMPLES // self.inputs[0].shape[2]))

    def _explained(
        self, explainer: Explainer, network: nn.Module, inputs: list[Tensor], targets: Tensor
    ) -> Tensor:
        try:
            with _threads_for(network):
                weights = explainer.explain(network, inputs, targets)
        except RuntimeError as error:  # PyTorch's, as where a network has no gradient.
            fault = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        else:
            if weights.shape == inputs[0].shape and weights.isfinite().all():
                return weights.detach()
            fault = "its weights are not finite, or not shaped like the signal"
        raise EcgfedError(
            f"{explainer.title} cannot explain {self.question.model.config.model.title}: {fault}. "
            "Choose another with --explainer."
        )


@contextmanager
def _threads_for(network: nn.Module) -> Iterator[None]:
    """Threads that share small products wait on each other: on a busy machine, ten times the work."""
    threads = torch.get_num_threads()
    if sum(weights.numel() for weights in network.parameters()) < SMALL_NETWORK:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def smoothed(values: Tensor, shape: Shape) -> Floats:
    width = 2 * int(SMOOTHING_MS / 2000 * shape.rate) + 1
    return np.asarray(uniform_filter1d(values.numpy(), width).clip(0), np.float32)
