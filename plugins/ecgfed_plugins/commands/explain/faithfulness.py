"""Where an explainer's weight falls, and whether the model's calls depend on those steps."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from ecgfed_core import build_network, derive_seed, stream
from ecgfed_core.contracts import Explainer, Floats, Shape
from ecgfed_plugins.commands.explain.answers import reads_beats
from ecgfed_plugins.commands.explain.batch import Batch, smoothed
from ecgfed_plugins.commands.explain.cases import Case
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.commands.explain.masks import MASKED_SHARE, Mask, scattered, top_steps
from ecgfed_plugins.commands.explain.questions import Numbers, Question
from ecgfed_plugins.explainer.evidence import flat_line, waveforms
from ecgfed_plugins.shared.fields import fields_of

# In ms from R. Fixed, since no wave is delineated.
REGIONS = {"P": (-240, -60), "QRS": (-60, 60), "ST-T": (60, 440)}
CONTROLS = 5
# The top steps must lead random ones by this much, and trail the tallest by no more. It is a probability,
# or for a number a share of how far masking every step moves it.
CLEAR_MARGIN = 0.05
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


def passes(drop: Mapping[str, float], margin: float, rival: str = "tallest") -> bool:
    """`rival` names the choice that takes no trained model."""
    lead = drop["top"] - drop["random"]
    return lead > 0 and lead >= margin and drop[rival] - drop["top"] <= margin


def margin_for(question: Question, whole_drops: Floats) -> float:
    return CLEAR_MARGIN * (float(np.abs(whole_drops).mean()) if isinstance(question, Numbers) else 1)


def find_constants(question: Question, explainer: Explainer, cases: Sequence[Case]) -> Constants:
    """On a few cases and on copies with the leads and time reversed, so that one patient is enough."""
    batch = Batch.of(question, cases[:: -(-len(cases) // PROBED_CASES)])
    places = waveforms(batch.inputs)
    inputs = [
        torch.cat([part, part.flip(1, 2) if place in places else part])
        for place, part in enumerate(batch.inputs)
    ]
    return Constants.of(Batch(question, inputs, batch.called.repeat(2)).weights(explainer))


def measure(question: Question, explainer: Explainer, cases: Sequence[Case]) -> dict[str, Any]:
    """Means over the cases, and over those of each call. Drops are in the call's probability or number."""
    batch, shape, config = Batch.of(question, cases), question.model.shape, question.model.config
    weights, before = batch.weights(explainer), batch.strength(batch.inputs)
    constants, rng = find_constants(question, explainer, cases), stream(config.seed, "controls")
    heat = batch.on_signal(constants.levelled(weights))

    columns: dict[str, Mapping[str, Floats | None]] = {}
    columns["drop"] = drops = _drops(batch, before, heat, rng)
    if reads_beats(shape):
        columns["regions"] = {name: heat[..., steps].sum((1, 2)) for name, steps in regions(shape).items()}
    if len(shape.leads) > 1:
        alone = np.eye(len(shape.leads), dtype=bool)[..., None]
        left = (before - batch.strength(batch.masked(mask)) for mask in alone)
        columns["lead_drops"] = dict(zip(shape.leads, left, strict=True))
        if tells_leads_apart(weights):
            columns["lead_weights"] = dict(zip(shape.leads, batch.on_signal(weights).sum(2).T, strict=True))
    if fields := fields_of(config):
        columns["field_changes"] = {name: _field_change(batch, before, name, rng) for name in fields}
    numbers, margin = isinstance(question, Numbers), margin_for(question, drops["whole"])

    def means(rows: Mask) -> dict[str, Any]:
        groups: dict[str, Any] = {
            group: {name: None if each is None else float(each[rows].mean()) for name, each in named.items()}
            for group, named in columns.items()
        }
        return {
            "cases": int(rows.sum()),
            "probability": None if numbers else float(before[rows].mean()),
            "top_beats_random": float((drops["top"] > drops["random"])[rows].mean()),
            "passes": passes(groups["drop"], margin),
        } | groups

    called = batch.called.numpy()
    window = {name: float(steps.mean()) for name, steps in regions(shape).items()}
    return {
        "masked_share": MASKED_SHARE,
        "margin": margin,
        "window": window if reads_beats(shape) else None,
        "constant": asdict(constants),
        "all": means(called >= 0),
        "called": {question.calls[call]: means(called == call) for call in np.unique(called)},
        "randomised_correlation": _randomised(question, explainer, cases, weights),
    }


def _drops(batch: Batch, before: Floats, heat: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    def drop(mask: Mask) -> Floats:
        return before - batch.strength(batch.masked(mask))

    def control() -> Mask:
        return np.stack([scattered(own, held, rng) for own, held in zip(top, batch.recorded, strict=True)])

    top, on_time, signal = top_steps(heat, batch.recorded), batch.on_time(), batch.inputs[0]
    height = smoothed((signal - flat_line(signal)).abs(), batch.question.model.shape)
    return {
        "top": drop(top),
        "random": np.mean([drop(control()) for _ in range(CONTROLS)], 0),
        "tallest": drop(top_steps(height, batch.recorded)),
        "whole": drop(np.ones_like(top)),
    } | ({"rhythm": before - batch.strength(on_time)} if on_time else {})


def _field_change(batch: Batch, before: Floats, name: str, rng: np.random.Generator) -> Floats | None:
    """How far a call moves with another case's value. Undefined where all the cases have the same."""
    if (batch.named[name] == batch.named[name][:1]).all():
        return None
    changes = [np.abs(before - batch.strength(batch.shuffled(name, rng))) for _ in range(CONTROLS)]
    return np.asarray(np.mean(changes, 0), np.float32)


def _randomised(question: Question, explainer: Explainer, cases: Sequence[Case], weights: Floats) -> float:
    """The mean rank correlation with the explanations of a network whose weights are drawn afresh."""
    model, step = question.model, -(-len(cases) // RANDOMISED_CASES)
    network = build_network(model.config.model, model.shape, derive_seed(model.config.seed, "randomised"))
    batch, correlations = Batch.of(question, cases[::step]), []
    others = batch.weights(explainer, network.eval().requires_grad_(False))
    for own, other, held in zip(weights[::step], others, batch.recorded, strict=True):
        first, second = (torch.from_numpy(rankdata(part[held])) for part in (own, other))
        correlations.append(torch.cosine_similarity(first - first.mean(), second - second.mean(), 0))
    return float(torch.stack(correlations).mean())
