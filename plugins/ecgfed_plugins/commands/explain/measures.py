"""Where an explainer's weight falls, and whether the model's calls depend on those steps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from scipy.stats import rankdata
from torch import Tensor

from ecgfed_core import TrainedModel, build_network, derive_seed, stream
from ecgfed_core.contracts import Explainer, Floats, Shape
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.explainer.evidence import flat_line, waveforms

Mask = NDArray[np.bool_]

# In ms from R. Fixed, since no wave is delineated.
REGIONS = {"P": (-240, -60), "QRS": (-60, 60), "ST-T": (60, 440)}
# Unsmoothed, gradients pick lone samples, and masking those makes spikes that upset any model.
SMOOTHING_MS = 20
MASKED_SHARE = 0.1
CONTROLS = 5
BATCH = 64
RANDOMISED_CASES = 32
PROBED_CASES = 8


def milliseconds(shape: Shape) -> NDArray[np.float64]:
    return (np.arange(shape.samples, dtype=np.float64) - shape.peak) / shape.rate * 1000


def regions(shape: Shape) -> dict[str, Mask]:
    time = milliseconds(shape)
    named = {name: (time >= start) & (time < end) for name, (start, end) in REGIONS.items()}
    return named | {"Other": ~np.any(list(named.values()), 0)}


def tells_leads_apart(weights: Floats) -> bool:
    return not np.allclose(weights, weights[..., :1, :], atol=0)


@dataclass(frozen=True)
class Batch:
    """Cases as a model's inputs, with the class that it called for each."""

    model: TrainedModel
    inputs: list[Tensor]
    called: Tensor

    @classmethod
    def of(cls, model: TrainedModel, cases: Sequence[Case]) -> Batch:
        inputs = [torch.stack(parts) for parts in zip(*(case.inputs for case in cases), strict=True)]
        return cls(model, inputs, torch.tensor([case.called for case in cases]))

    def _parts(self, inputs: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        return list(zip(*(part.split(BATCH) for part in (self.called, *inputs)), strict=True))

    def weights(self, explainer: Explainer) -> Floats:
        network = self.model.network
        raw = torch.cat(
            [explainer.explain(network, rest, called) for called, *rest in self._parts(self.inputs)]
        )
        return _smoothed(raw, self.model.shape)

    @torch.no_grad()
    def probability(self, inputs: Sequence[Tensor]) -> Floats:
        """Of the class called."""
        logits = torch.cat([self.model.network(*rest) for _, *rest in self._parts(inputs)])
        probabilities = (logits + torch.from_numpy(self.model.offset)).softmax(1)
        return probabilities.gather(1, self.called[:, None])[:, 0].numpy()

    def masked(self, mask: Mask) -> list[Tensor]:
        """With these steps flat in the median beat too: a difference between the two would be a new wave."""
        hidden, places = torch.from_numpy(mask), waveforms(self.inputs)
        return [
            flat_line(part).where(hidden, part) if place in places else part
            for place, part in enumerate(self.inputs)
        ]

    def on_time(self) -> list[Tensor] | None:
        """With both RR intervals at the nearest mean that the model sees; None if it sees no rhythm."""
        named = dict(zip(self.model.config.model.inputs(), self.inputs, strict=True))
        if (rr := named.get("rr")) is None:
            return None
        usual = named["rr_means"][:, :1] if "rr_means" in named else rr.mean(1, keepdim=True)
        return list((named | {"rr": usual.expand_as(rr)}).values())


def top_steps(weights: Floats) -> Mask:
    """A stable order keeps ties together, as where an explainer gives most steps nothing."""
    by_time = weights.transpose(0, 2, 1)
    ranks = rankdata(-by_time.reshape(len(weights), -1), "ordinal", axis=1).reshape(by_time.shape)
    top: Mask = ranks.transpose(0, 2, 1) <= max(1, round(MASKED_SHARE * weights[0].size))
    return top


def scattered(mask: Mask, rng: np.random.Generator) -> Mask:
    """One beat's masked stretches, each as long as before, at random times and with the leads shuffled.

    Leads that were masked alike stay alike, since a model can read in one lead what another hides.
    """
    patterns, pattern_of_lead = np.unique(mask, axis=0, return_inverse=True)
    moved = np.zeros_like(patterns)
    for pattern, row in zip(patterns, moved, strict=True):
        edges = np.flatnonzero(np.diff(pattern, prepend=False, append=False))
        lengths = rng.permutation(edges[1::2] - edges[::2])
        gaps = np.sort(rng.choice(len(row) - lengths.sum() + 1, len(lengths), replace=False))
        for end, length in zip(gaps + lengths.cumsum(), lengths, strict=True):
            row[end - length : end] = True
    return moved.take(rng.permutation(pattern_of_lead.ravel()), 0)


def find_constants(model: TrainedModel, explainer: Explainer, cases: Sequence[Case]) -> Constants:
    """On a few cases and on copies with the leads and time reversed, so that one patient is enough."""
    batch = Batch.of(model, cases[:: -(-len(cases) // PROBED_CASES)])
    places = waveforms(batch.inputs)
    inputs = [
        torch.cat([part, part.flip(1, 2) if place in places else part])
        for place, part in enumerate(batch.inputs)
    ]
    return Constants.of(Batch(model, inputs, batch.called.repeat(2)).weights(explainer))


def measure(model: TrainedModel, explainer: Explainer, cases: Sequence[Case]) -> dict[str, Any]:
    """Means over the cases, and over those called each class. Drops are in the called class's probability."""
    batch, shape, rng = Batch.of(model, cases), model.shape, stream(model.config.seed, "controls")
    weights, before, signal = batch.weights(explainer), batch.probability(batch.inputs), batch.inputs[0]

    def drop(mask: Mask) -> Floats:
        return before - batch.probability(batch.masked(mask))

    constants = find_constants(model, explainer, cases)
    heat = constants.levelled(weights)
    top, on_time = top_steps(heat), batch.on_time()
    drops = {
        "top": drop(top),
        "random": np.mean([drop(np.stack([scattered(own, rng) for own in top])) for _ in range(CONTROLS)], 0),
        "tallest": drop(top_steps(_smoothed((signal - flat_line(signal)).abs(), shape))),
        "whole": drop(np.ones_like(top)),
    } | ({"rhythm": before - batch.probability(on_time)} if on_time else {})
    columns = {
        "drop": drops,
        "regions": {name: heat[..., steps].sum((1, 2)) for name, steps in regions(shape).items()},
    }
    if len(shape.leads) > 1:
        alone = np.eye(len(shape.leads), dtype=bool)[..., None]
        columns["lead_drops"] = dict(zip(shape.leads, map(drop, alone), strict=True))
        if tells_leads_apart(weights):
            columns["lead_weights"] = dict(zip(shape.leads, weights.sum(2).T, strict=True))

    def means(rows: Mask) -> dict[str, Any]:
        return {
            "cases": int(rows.sum()),
            "probability": float(before[rows].mean()),
            "top_beats_random": float((drops["top"] > drops["random"])[rows].mean()),
        } | {
            group: {name: float(values[rows].mean()) for name, values in named.items()}
            for group, named in columns.items()
        }

    called = batch.called.numpy()
    return {
        "masked_share": MASKED_SHARE,
        "window": {name: float(steps.mean()) for name, steps in regions(shape).items()},
        "constant": asdict(constants),
        "all": means(called >= 0),
        "called": {shape.classes[label]: means(called == label) for label in np.unique(called)},
        "randomised_correlation": _randomised(model, explainer, cases, weights),
    }


def _randomised(model: TrainedModel, explainer: Explainer, cases: Sequence[Case], weights: Floats) -> float:
    """The mean rank correlation with the explanations of a network whose weights are drawn afresh."""
    step = -(-len(cases) // RANDOMISED_CASES)
    network = build_network(model.config.model, model.shape, derive_seed(model.config.seed, "randomised"))
    untrained = replace(model, network=network.eval().requires_grad_(False))
    others = Batch.of(untrained, cases[::step]).weights(explainer)
    first, second = (rankdata(part.reshape(len(part), -1), axis=1) for part in (weights[::step], others))
    first, second = (torch.from_numpy(ranks - ranks.mean(1, keepdims=True)) for ranks in (first, second))
    return float(torch.cosine_similarity(first, second).mean())


def _smoothed(values: Tensor, shape: Shape) -> Floats:
    width = 2 * int(SMOOTHING_MS / 2000 * shape.rate) + 1
    return np.asarray(uniform_filter1d(values.numpy(), width).clip(0), np.float32)
