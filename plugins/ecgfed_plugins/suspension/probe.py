"""How a site measures a model's skill, so that the server can tell whether its data can be learnt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ecgfed_core import stream
from ecgfed_core.contracts import Checkup, Contrast, Floats, Integers
from ecgfed_plugins.suspension.evidence import LARGEST_ERROR, Skill, WeightedSkill
from ecgfed_plugins.suspension.ranking import FEWEST_EXAMPLES, Contrasts, probe_rows, ranking_error, weigh

if TYPE_CHECKING:
    from torch import nn

# Of each class. A whole record costs far more to score than a beat, and each is another patient's.
MOST_BEATS, MOST_OTHER_EXAMPLES = 100, 30
# Many labels share this many records, so that the probe stays a small part of a round.
OTHER_EXAMPLES_IN_ALL = 120
# A ratio of two errors that are both near zero would be mere chance.
ERROR_FLOOR = 0.02
FEWEST_STRANGERS = 3


@dataclass(frozen=True)
class Probe:
    """Rows in random order, on which a site measures its health."""

    checkup: Checkup
    rows: Integers

    @property
    def error(self) -> float:
        blank = np.zeros((len(self.rows), self.checkup.cohort.shape.outputs), np.float32)
        return weigh(self._contrasts(blank), self.checkup.cohort.patients[self.rows])[1]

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
    (weights, error), skills = weigh(seeing, patients), {}
    for name, weight in weights.items():
        blind_error = ranking_error(blind[name])
        removed = (blind_error - ranking_error(seeing[name])) / (blind_error + ERROR_FLOOR)
        followed = 1 - 2 * ranking_error(borrowed[name])
        skills[name] = WeightedSkill(skill=max(removed, followed), weight=weight)
    return Skill(sum(part.skill * part.weight for part in skills.values()), error, skills)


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
    strata, most = config.task.strata(cohort.targets[pool], cohort.shape), MOST_BEATS
    if cohort.shape.example != "beat":
        share = OTHER_EXAMPLES_IN_ALL // max(1, int((np.bincount(strata) >= FEWEST_EXAMPLES).sum()))
        most = int(np.clip(share, FEWEST_EXAMPLES, MOST_OTHER_EXAMPLES))
    rows = pool[probe_rows(strata, cohort.patients[pool], most, stream(config.seed, "probe", checkup.site))]
    return Probe(checkup, rows) if len(rows) else None
