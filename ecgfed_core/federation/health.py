"""How a site measures skill on classes, so that the server can tell whether its data can be learnt."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from torch import nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Guard
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.federation.skill import LARGEST_ERROR, Contrast, Health, Skill
from ecgfed_core.learning.hardware import Hardware
from ecgfed_core.learning.scoring import logits_of
from ecgfed_core.seeds import stream

__all__ = ["Checkup", "Health"]

PROBE_PER_CLASS = 100
FEWEST_PER_CLASS = 3
# A ratio of two errors that are both near zero would be mere chance.
ERROR_FLOOR = 0.02
FEWEST_STRANGERS = 3
# Where the global model has this much skill, that of the site's own could change no verdict on it.
BEYOND_DOUBT = 0.8


def probe_rows(labels: Integers, patients: Integers, rows: Integers, rng: np.random.Generator) -> Integers:
    """A sample of `rows` that is even across classes and patients; empty if it would lack two classes."""
    drawn = []
    for label in np.unique(labels[rows]):
        group = rng.permutation(rows[labels[rows] == label])
        if len(group) >= FEWEST_PER_CLASS:
            by_patient = np.argsort(patients[group], kind="stable")
            owners = patients[group[by_patient]]
            turns = np.arange(len(group)) - np.searchsorted(owners, owners)
            drawn.append(group[by_patient[np.lexsort((by_patient, turns))[:PROBE_PER_CLASS]]])
    return rng.permutation(np.concatenate(drawn)) if len(drawn) > 1 else rows[:0]


@dataclass(frozen=True)
class Probe:
    """Beats in random order, on which a site measures its health."""

    examples: Examples
    patients: Integers
    classes: Sequence[str]
    autocast: AbstractContextManager[Any]

    @property
    def error(self) -> float:
        return _weigh_pairs(self.examples.labels.cpu().numpy(), self.patients)[1]

    def measure(self, network: nn.Module) -> tuple[float, Skill]:
        """The cross-entropy and the skill."""
        labels = self.examples.labels.cpu().numpy()
        own, swapped = (
            logits_of(network, self.examples, self.autocast, source)
            .nan_to_num()
            .double()
            .log_softmax(1)
            .numpy()
            for source in (None, self.examples.index(np.roll(np.arange(len(labels)), 1)))
        )
        loss = float(-own[np.arange(len(labels)), labels].mean())
        return loss, skill_on_classes(own, swapped, labels, self.patients, self.classes)


def skill_on_classes(
    own: Floats, swapped: Floats, labels: Integers, patients: Integers, classes: Sequence[str]
) -> Skill:
    """How much the waveforms tell about the labels. In `swapped`, each beat had that of the one before.

    For each pair of classes, skill is the share of ranking errors that a beat's own waveform removes or,
    if larger, how well the scores follow the borrowed waveform's label. It is near 0 if labels are
    shuffled or the signal is noise, however much the rhythm tells. Pairs are weighted by their patients.
    """
    weights, error = _weigh_pairs(labels, patients)
    contrasts = {}
    for (a, b), weight in weights.items():
        blind_error = _pair_error(swapped, labels, a, b)
        removed = (blind_error - _pair_error(own, labels, a, b)) / (blind_error + ERROR_FLOOR)
        followed = 1 - 2 * _pair_error(swapped, np.roll(labels, 1), a, b)
        contrasts[f"{classes[a]} against {classes[b]}"] = Contrast(
            skill=max(removed, followed), weight=weight
        )
    return Skill(sum(part.skill * part.weight for part in contrasts.values()), error, contrasts)


def _weigh_pairs(labels: Integers, patients: Integers) -> tuple[dict[tuple[int, int], float], float]:
    """Each pair of classes' share in the skill, and the standard error of that skill at chance."""
    counts = {label: _effective_count(patients[labels == label]) for label in np.unique(labels).tolist()}
    precisions = {(a, b): 1 / (1 / counts[a] + 1 / counts[b]) for a, b in combinations(counts, 2)}
    total = sum(precisions.values())
    weights = {pair: precision / total for pair, precision in precisions.items()}
    # At chance, 2 AUROC - 1 has a variance of (1/m + 1/n) / 3. A patient's beats are alike, so m and n
    # count patients; and pairs that share a class are taken to err together.
    variance = sum(
        sum(weight for pair, weight in weights.items() if label in pair) ** 2 / (3 * count)
        for label, count in counts.items()
    )
    return weights, variance**0.5


def _effective_count(patients: Integers) -> float:
    """Kish's effective number of patients, which is smaller where a few give most of the beats."""
    beats = np.unique(patients, return_counts=True)[1]
    return float(beats.sum() ** 2 / (beats**2).sum())


def _pair_error(scores: Floats, labels: Integers, a: int, b: int) -> float:
    rows = (labels == a) | (labels == b)
    log_odds = scores[rows, b] - scores[rows, a]
    return ranking_error(np.stack([-log_odds, log_odds], 1), (labels[rows] == b).astype(np.int64))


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
        if not (probe := self._probes[0]):
            return None
        loss, (skill, error, contrasts) = probe.measure(network)
        private = not self.guard.releases_training_statistics
        return Health(loss=loss, skill=skill, error=error, contrasts=dict(contrasts), private=private)

    def after_training(self, health: Health, network: nn.Module) -> Health:
        unseen = self._probes[1]
        if unseen and health.skill < max(BEYOND_DOUBT, self.config.aggregator.suspension.skill):
            _, (skill, error, contrasts) = unseen.measure(network)
            local = {"local_skill": skill, "local_error": error, "local_contrasts": contrasts}
            return health.model_copy(update=local)
        return health

    @cached_property
    def _probes(self) -> tuple[Probe | None, Probe | None]:
        """For the global model, and for the site's own, which can learn even noise by heart."""
        if not self.config.aggregator.suspension.enabled:
            return None, None
        held_out = self._probe(self.holding.validation)
        if self.guard.releases_training_statistics:
            everyone = self._probe(np.concatenate([self.holding.train, self.holding.validation]))
            # One stranger cannot show whether a site's own model learns.
            return everyone, held_out if held_out and held_out.error <= LARGEST_ERROR else everyone
        # One or two strangers can be so hard that a sound site shows no skill on them.
        patients = np.unique(self.cohort.patients[self.holding.validation])
        enough = self.config.split.by == "beat" or len(patients) >= FEWEST_STRANGERS
        return (held_out, held_out) if enough else (None, None)

    def _probe(self, pool: Integers) -> Probe | None:
        cohort, rng = self.cohort, stream(self.config.seed, "probe", self.site)
        rows = probe_rows(cohort.labels, cohort.patients, pool, rng)
        if not len(rows):
            return None
        examples = Examples(cohort, rows, self.config.model.inputs(), self.hardware.device)
        return Probe(examples, cohort.patients[rows], cohort.shape.classes, self.hardware.autocast())
