"""How a site measures a model's skill, so that the server can tell whether its data can be learnt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ecgfed_core import stream
from ecgfed_core.contracts import Checkup, Contrast, Floats, Integers
from ecgfed_plugins.suspension.evidence import LARGEST_ERROR, Skill, WeightedSkill

if TYPE_CHECKING:
    from torch import nn

# Of each class. A whole record costs far more to score than a beat, and each is another patient's.
MOST_BEATS, MOST_OTHER_EXAMPLES, FEWEST_EXAMPLES = 100, 30, 3
# A ratio of two errors that are both near zero would be mere chance.
ERROR_FLOOR = 0.02
FEWEST_STRANGERS = 3

Contrasts = Mapping[str, Contrast]


@dataclass(frozen=True)
class Probe:
    """Rows in random order, on which a site measures its health."""

    checkup: Checkup
    rows: Integers

    @property
    def error(self) -> float:
        blank = np.zeros((len(self.rows), self.checkup.cohort.shape.outputs), np.float32)
        return _weigh(self._contrasts(blank), self.checkup.cohort.patients[self.rows])[1]

    def measure(self, network: nn.Module) -> tuple[float, Skill] | None:
        """The loss and the skill, unless these rows hold no contrast."""
        config, cohort = self.checkup.config, self.checkup.cohort
        before = np.roll(np.arange(len(self.rows)), 1)
        own = np.nan_to_num(self.checkup.outputs(network, self.rows, None))
        swapped = own[before]
        if len(config.model.inputs()) > 1:
            swapped = np.nan_to_num(self.checkup.outputs(network, self.rows, before))
        if not (seeing := self._contrasts(own)):
            return None
        blind, borrowed = self._contrasts(swapped), self._contrasts(swapped, before)
        loss = float(config.task.losses(own, cohort.targets[self.rows]).mean())
        return loss, skill_on(seeing, blind, borrowed, cohort.patients[self.rows])

    def _contrasts(self, outputs: Floats, order: Integers | slice = slice(None)) -> dict[str, Contrast]:
        cohort = self.checkup.cohort
        every = self.checkup.config.task.contrasts(outputs, cohort.targets[self.rows[order]], cohort.shape)
        return {
            name: own for name, own in every.items() if min(own.low.sum(), own.high.sum()) >= FEWEST_EXAMPLES
        }


def skill_on(seeing: Contrasts, blind: Contrasts, borrowed: Contrasts, patients: Integers) -> Skill:
    """How much the waveforms tell about the targets.

    In `blind`, each example had the waveform of the one before; in `borrowed`, its target too. Skill is the
    share of ranking errors that an example's own waveform removes or, if larger, how well the scores follow
    the borrowed one. It is near 0 if targets are shuffled or the signal is noise, however much the other
    inputs tell. Contrasts are weighted by their patients.
    """
    (weights, error), skills = _weigh(seeing, patients), {}
    for name, weight in weights.items():
        blind_error = ranking_error(blind[name])
        removed = (blind_error - ranking_error(seeing[name])) / (blind_error + ERROR_FLOOR)
        followed = 1 - 2 * ranking_error(borrowed[name])
        skills[name] = WeightedSkill(skill=max(removed, followed), weight=weight)
    return Skill(sum(part.skill * part.weight for part in skills.values()), error, skills)


def _weigh(contrasts: Contrasts, patients: Integers) -> tuple[dict[str, float], float]:
    """Each contrast's share in the skill, and the standard error of that skill at chance."""
    sides = {side.tobytes(): side for own in contrasts.values() for side in (own.low, own.high)}
    counts = {key: _effective_count(patients[side]) for key, side in sides.items()}
    keys = {name: (own.low.tobytes(), own.high.tobytes()) for name, own in contrasts.items()}
    precisions = {name: 1 / (1 / counts[low] + 1 / counts[high]) for name, (low, high) in keys.items()}
    weights = {name: precision / sum(precisions.values()) for name, precision in precisions.items()}
    # At chance, 2 AUROC - 1 has a variance of (1/m + 1/n) / 3. A patient's examples are alike, so m and
    # n count patients; and contrasts that share a side are taken to err together.
    shares = defaultdict[bytes, float](float)
    for name, both in keys.items():
        for key in both:
            shares[key] += weights[name]
    return weights, sum(share**2 / (3 * counts[key]) for key, share in shares.items()) ** 0.5


class Probes(NamedTuple):
    """A site's own model can learn even noise by heart, so it is measured on strangers if possible."""

    for_global_model: Probe | None
    for_own_model: Probe | None


def choose_probes(checkup: Checkup) -> Probes:
    held_out = _probe(checkup, checkup.validation)
    if checkup.train is not None:
        everyone = _probe(checkup, np.concatenate([checkup.train, checkup.validation]))
        # One stranger cannot show whether a site's own model learns.
        return Probes(everyone, held_out if held_out and 0 < held_out.error <= LARGEST_ERROR else everyone)
    # One or two strangers can be so hard that a sound site shows no skill on them.
    patients = np.unique(checkup.cohort.patients[checkup.validation])
    enough = checkup.config.split.by == "beat" or len(patients) >= FEWEST_STRANGERS
    return Probes(held_out, held_out) if enough else Probes(None, None)


def _probe(checkup: Checkup, pool: Integers) -> Probe | None:
    cohort, config = checkup.cohort, checkup.config
    most = MOST_BEATS if cohort.shape.example == "beat" else MOST_OTHER_EXAMPLES
    strata = config.task.strata(cohort.targets[pool], cohort.shape)
    rows = pool[probe_rows(strata, cohort.patients[pool], most, stream(config.seed, "probe", checkup.site))]
    return Probe(checkup, rows) if len(rows) else None


def probe_rows(strata: Integers, patients: Integers, most: int, rng: np.random.Generator) -> Integers:
    """A sample that is even across strata and patients."""
    drawn = [np.arange(0)]
    for stratum in np.unique(strata):
        group = rng.permutation(np.flatnonzero(strata == stratum))
        if len(group) >= FEWEST_EXAMPLES:
            by_patient = np.argsort(patients[group], kind="stable")
            owners = patients[group[by_patient]]
            turns = np.arange(len(group)) - np.searchsorted(owners, owners)
            drawn.append(group[by_patient[np.lexsort((by_patient, turns))[:most]]])
    return rng.permutation(np.concatenate(drawn))


def ranking_error(contrast: Contrast) -> float:
    """One minus the AUROC. For small samples."""
    high, low = contrast.scores[contrast.high, None], contrast.scores[contrast.low]
    return float(np.mean(high < low) + np.mean(high == low) / 2)


def _effective_count(patients: Integers) -> float:
    """Kish's effective number of patients, which is smaller where a few give most of the examples."""
    examples = np.unique(patients, return_counts=True)[1]
    return float(examples.sum() ** 2 / (examples**2).sum())
