"""What a site measures of itself, so that the server can tell whether its data can be learnt at all."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Guard, Options
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.learning.hardware import Hardware
from ecgfed_core.learning.scoring import logits_of
from ecgfed_core.seeds import stream

PROBE_PER_CLASS = 100
FEWEST_PER_CLASS = 10
# A ratio of two errors that are both near zero would be mere chance.
ERROR_FLOOR = 0.02
FEWEST_STRANGERS = 3
# Where the global model has this much skill, that of the site's own could change no verdict on it.
BEYOND_DOUBT = 0.8


class Health(Options):
    """On a site's probe: the global model's loss and skill, and its own model's skill after training."""

    loss: float
    skill: float
    local_skill: float | None = None


def probe_rows(labels: Integers, rows: Integers, rng: np.random.Generator) -> Integers:
    """A sample of `rows` that is even across classes; empty if fewer than two classes can be judged."""
    by_class = [rows[labels[rows] == label] for label in np.unique(labels[rows])]
    drawn = [rng.permutation(group)[:PROBE_PER_CLASS] for group in by_class if len(group) >= FEWEST_PER_CLASS]
    return rng.permutation(np.concatenate(drawn)) if len(drawn) > 1 else rows[:0]


class Reading(NamedTuple):
    loss: float
    skill: float


@dataclass(frozen=True)
class Probe:
    """Beats in random order, on which a site measures its health."""

    examples: Examples
    autocast: AbstractContextManager[Any]

    def measure(self, network: nn.Module) -> Reading:
        """The cross-entropy, and the skill: how much the waveforms tell the network about the labels.

        Each beat is scored again with its neighbour's waveform. Skill is the share of ranking errors
        that having its own removes or, if larger, how well the scores follow the neighbour's label.
        It is near 0 if labels are shuffled or the signal is noise, whatever the class mix, and
        however much the rhythm tells.
        """
        labels = self.examples.labels.cpu().numpy()
        donors = np.roll(np.arange(len(labels)), 1)
        own, swapped = (
            logits_of(network, self.examples, self.autocast, source)
            .nan_to_num()
            .double()
            .log_softmax(1)
            .numpy()
            for source in (None, self.examples.index(donors))
        )
        blind_error = ranking_error(swapped, labels)
        removed = (blind_error - ranking_error(own, labels)) / (blind_error + ERROR_FLOOR)
        followed = 1 - 2 * ranking_error(swapped, labels[donors])
        return Reading(float(-own[np.arange(len(labels)), labels].mean()), max(removed, followed))


def ranking_error(scores: Floats, labels: Integers) -> float:
    """One minus the mean AUROC of the classes in `labels`, of which there must be two. For small samples."""
    errors = []
    for label in np.unique(labels):
        members, others = scores[labels == label, label, None], scores[labels != label, label]
        errors.append(np.mean(members < others) + np.mean(members == others) / 2)
    return float(np.mean(errors))


@dataclass
class Checkup:
    """One site's measurements in one round."""

    site: str
    config: RunConfig
    cohort: Cohort
    holding: Holding
    guard: Guard
    hardware: Hardware

    def of_global_model(self, network: nn.Module) -> Health | None:
        probe = self._probes[0]
        return Health(**probe.measure(network)._asdict()) if probe else None

    def after_training(self, health: Health, network: nn.Module) -> Health:
        unseen = self._probes[1]
        if unseen and health.skill < max(BEYOND_DOUBT, self.config.aggregator.suspension.skill):
            return health.model_copy(update={"local_skill": unseen.measure(network).skill})
        return health

    @cached_property
    def _probes(self) -> tuple[Probe | None, Probe | None]:
        """For the global model, and for the site's own, which can learn even noise by heart."""
        if not self.config.aggregator.suspension.enabled:
            return None, None
        held_out = self._probe(self.holding.validation)
        if self.guard.releases_training_statistics:
            trained_on = self._probe(self.holding.train)
            return trained_on or held_out, held_out or trained_on
        # One or two strangers can be so hard that a sound site shows no skill on them.
        patients = np.unique(self.cohort.patients[self.holding.validation])
        enough = self.config.split.by == "beat" or len(patients) >= FEWEST_STRANGERS
        return (held_out, held_out) if enough else (None, None)

    def _probe(self, pool: Integers) -> Probe | None:
        rows = probe_rows(self.cohort.labels, pool, stream(self.config.seed, "probe", self.site))
        if not len(rows):
            return None
        examples = Examples(self.cohort, rows, self.config.model.inputs(), self.hardware.device)
        return Probe(examples, self.hardware.autocast())
