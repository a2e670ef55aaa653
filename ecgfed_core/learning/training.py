"""One site's training for one round."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from ecgfed_core.config import Train
from ecgfed_core.contracts import Guard, LocalTraining, Plan, Step
from ecgfed_core.errors import EcgfedError

PROGRESS_SECONDS = 0.2


def ordinary_gradients(training: LocalTraining, plan: Plan) -> Iterator[Step]:
    """Shuffled batches: what a guard does unless it draws, clips and noises them itself."""
    examples, done = training.examples, 0
    # Batches of nearly equal size: a last one of a few examples would end each epoch on a wild step.
    batches = -(-len(examples) // plan.batch_size)
    for _ in range(plan.epochs):
        for index in examples.index(training.rng.permutation(len(examples))).tensor_split(batches):
            with training.autocast():
                outputs = training.network(*examples.inputs(index))
            loss = training.loss(outputs, examples.labels[index]).mean()
            loss.backward()
            done += 1
            yield Step(done / (batches * plan.epochs), loss.item())


def train_round(
    training: LocalTraining,
    guard: Guard,
    options: Train,
    number: int,
    rounds: int,
    on_progress: Callable[[float], None] = lambda fraction: None,
    regulariser: Callable[[Sequence[Tensor]], Callable[[], None]] | None = None,
) -> float | None:
    """Train the network in place. Returns the mean loss, if the guard releases it."""
    parameters = [parameter for parameter in training.network.parameters() if parameter.requires_grad]
    optimizer = build_optimizer(parameters, options)
    regularise = regulariser(parameters) if regulariser else None
    losses, done, shown_at = [], 0.0, time.monotonic()
    training.network.train()
    for step in guard.gradients(training):
        # It uses no data, so it comes after the guard: it is neither clipped by example nor noised.
        if regularise:
            regularise()
        if options.clip_norm:
            nn.utils.clip_grad_norm_(parameters, options.clip_norm, foreach=True)
        optimizer.param_groups[0]["lr"] = options.rate_in(number, rounds, (done + step.fraction) / 2)
        optimizer.step()
        for parameter in parameters:
            parameter.grad = None
        done = step.fraction
        if step.loss is not None:
            losses.append(step.loss)
        if done == 1 or time.monotonic() - shown_at > PROGRESS_SECONDS:
            on_progress(done)
            shown_at = time.monotonic()
    return fmean(losses) if losses else None


def build_optimizer(parameters: Sequence[Tensor], options: Train) -> torch.optim.Optimizer:
    name = "adamw" if options.optimizer == "adam" else options.optimizer
    kind = next(getattr(torch.optim, own) for own in torch.optim.__all__ if own.lower() == name)
    taken = inspect.signature(kind).parameters
    settings: dict[str, Any] = {
        "lr": options.learning_rate,
        "weight_decay": options.weight_decay,
        "momentum": options.momentum,
        "betas": "betas" in taken and (options.momentum, taken["betas"].default[1]),
        "fused": name in ("adamw", "sgd") or None,
    }
    try:
        optimizer: torch.optim.Optimizer = kind(
            parameters, **{key: settings[key] for key in settings if key in taken} | options.optimizer_options
        )
    except (TypeError, ValueError) as error:
        raise EcgfedError(
            f"train.optimizer '{options.optimizer}' cannot start: {error}. Check train.optimizer_options."
        ) from None
    return optimizer
