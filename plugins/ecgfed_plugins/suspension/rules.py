"""Which sites are set aside, judged on the skill that each released and on its uncertainty.

A site is abnormal when neither the global model nor its own gets anything from its waveforms, and it has
enough patients for that to be no accident, given what its peers reach on the same contrasts. A high loss
or a modest skill counts for nothing: rare classes and hard patients give those too. It is also
abnormal when, unlike at its peers, its signals hold no heartbeats or its labels ignore its beats' shapes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Literal, NamedTuple

from ecgfed_core.contracts import Options
from ecgfed_plugins.suspension.evidence import LARGEST_ERROR, Evidence, Likeness, Skill

# Until the peers' median skill reaches this, the fault may be the model's, and nobody is judged.
TRUSTED_SKILL = 0.3
SHARE_TO_RETURN = 0.5
# Of the peers' skill, what is expected on a contrast that none of them holds.
SHARE_IF_ALONE = 0.5
# In standard errors: the shortfall that is evidence against a site, and the skill that is evidence for it.
# DP noise stays in the model from round to round, and its probe is all strangers, so it takes more there.
SHORTFALL, PRIVATE_SHORTFALL, ABOVE_CHANCE = 1.645, 2.5, 2.0
# Coming back takes this many standard errors more than staying in, so that a site does not flicker.
MARGIN_TO_RETURN = 1.0
# The variance of a skill vanishes at 1, but any site can have a few patients who are misread.
HIGHEST_EXPECTED = 0.8
# The global model counts as trained from this skill on. Only from there can it fall in a jump.
TRAINED_SKILL = 0.5
# In nats. A small loss can double by chance.
SMALLEST_JUMP = 0.5
# On a contrast, a skill under this says that the labels contradict the global model.
CONTRADICTED = -0.3
# Noise has a kurtosis of 3 whatever its spectrum, and an ECG has one of 10 to 30.
NOISE_KURTOSIS, ECG_KURTOSIS = 4.0, 5.0
# In standard errors. Likeness is the same in every round, so patience adds nothing to its evidence.
LIKENESS_SHORTFALL = 4.0


class Limits(NamedTuple):
    jump: float
    patience: int
    skill: float


class Record(Options):
    """A site's standing, with all that these rules keep of it."""

    suspended_for: Literal["jump", "streak"] | None = None
    reason: str = ""
    # Rounds running that were abnormal or, after a jump, that spoke for the site.
    streak: int = 0
    # Whether the streak that suspended it ended on a fault in the examples themselves.
    for_data: bool = False
    last: Evidence | None = None


def review(
    standings: Mapping[str, Record], health: Mapping[str, Evidence], rules: Limits
) -> dict[str, Record]:
    """Each site's standing after a round. A site that sent no health keeps the one it had."""
    reviewed = dict(standings)
    for site, own in health.items():
        standing = standings[site]
        if peers := [(standings[peer].last, now) for peer, now in health.items() if peer != site]:
            comparison = _Comparison(own, peers, rules)
            standing = (_recheck if standing.suspended_for else _check)(standing, comparison)
        reviewed[site] = standing.model_copy(update={"last": own})
    return reviewed


@dataclass(frozen=True)
class _Comparison:
    """A site's health beside that of its peers, each in the round before and in this one."""

    own: Evidence
    peers: Sequence[tuple[Evidence | None, Evidence]]
    rules: Limits

    @cached_property
    def usual(self) -> float:
        """The peers' median skill."""
        return median(now.of_better_model.value for _, now in self.peers)

    @cached_property
    def usual_of_global_model(self) -> float:
        return median(now.skill for _, now in self.peers)

    @cached_property
    def expected(self) -> float:
        """The skill that the peers would have on this site's mix of contrasts."""
        if not self.own.contrasts:
            return self.usual
        # Under DP, a model can stay at chance on sound data that only one site holds.
        alone = 0.0 if self.own.private else SHARE_IF_ALONE * self.usual
        # The better of two models is partly the luckier, so it counts only until the global one is trained.
        trained = self.usual_of_global_model >= TRAINED_SKILL
        others = [now.of_global_model if trained else now.of_better_model for _, now in self.peers]
        return _on_contrasts_of(self.own.of_global_model, others, alone)

    @cached_property
    def fault_in_data(self) -> str | None:
        """What is wrong with the examples themselves, unless the global model clearly learns from them."""
        own, peers = self.own, [now for _, now in self.peers]
        if own.skill > own.error * (ABOVE_CHANCE + MARGIN_TO_RETURN):
            return None
        peaks = [peer.kurtosis for peer in peers if peer.kurtosis is not None]
        if (
            own.kurtosis is not None
            and own.kurtosis < NOISE_KURTOSIS
            and median(peaks or [0]) >= ECG_KURTOSIS
        ):
            return f"no heartbeats in its signals (kurtosis {own.kurtosis:.1f}, peers {median(peaks):.1f})"
        if own.likeness and (others := [peer.likeness for peer in peers if peer.likeness]):
            value, error = own.likeness.value, own.likeness.error
            alone = SHARE_IF_ALONE * median(other.value for other in others)
            expected = _on_contrasts_of(own.likeness, others, alone)
            shortfall = min(expected, HIGHEST_EXPECTED) - max(value, 0.0)
            if (
                expected >= TRUSTED_SKILL
                and value < self.rules.skill * expected
                and shortfall > LIKENESS_SHORTFALL * error
            ):
                return f"labels unrelated to its beats' shapes (likeness {value:.2f}, peers {expected:.2f})"
        return None

    def shows_skill(self, share: float, margin: float = 0.0) -> bool:
        """Whether either model reaches that share of the peers' skill. Any clear skill counts as half."""
        return any(
            (self.usual >= TRUSTED_SKILL and skill.value >= share * self.usual)
            or (share <= SHARE_TO_RETURN and 0 < skill.error * (ABOVE_CHANCE + margin) < skill.value)
            for skill in self.own.of_each_model
        )

    def falls_short(self, skill: float, expected: float, margin: float = 0.0) -> bool:
        """Whether a site of the expected skill would seldom show so little on this many patients."""
        expected = min(max(expected, 0.0), HIGHEST_EXPECTED)
        error = self.own.error * (1 - expected**2) ** 0.5
        needed = (PRIVATE_SHORTFALL if self.own.private else SHORTFALL) - margin
        # Spoilt data gives no skill. Less than none comes of few patients, and is no further evidence.
        return bool(expected - max(skill, 0.0) > needed * error)

    def jumped(self, last: Evidence) -> bool:
        """Whether its skill was lost, and its loss leapt beyond what a worse model did to everyone's."""
        own, usual = self.own, self.usual_of_global_model
        growth = [now.loss / before.loss for before, now in self.peers if before and before.loss > 0]
        loss = last.loss * max(1.0, median(growth) if growth else 1.0)
        return (
            last.skill >= TRAINED_SKILL
            and usual >= TRUSTED_SKILL
            and own.skill < self.rules.skill * usual
            and self.falls_short(own.skill, last.skill)
            and own.loss > max(self.rules.jump * loss, loss + SMALLEST_JUMP)
        )


def _on_contrasts_of(own: Skill | Likeness, others: Sequence[Skill | Likeness], alone: float) -> float:
    """The others' median on each contrast, weighted as at this site. `alone` is for one that none holds."""
    total = 0.0
    for name, contrast in own.contrasts.items():
        held = [other.contrasts[name].skill for other in others if name in other.contrasts]
        total += contrast.weight * (median(held) if held else alone)
    return total / (sum(contrast.weight for contrast in own.contrasts.values()) or 1.0)


def _check(was: Record, site: _Comparison) -> Record:
    own, rules, best = site.own, site.rules, site.own.of_better_model.value
    if was.last and site.jumped(was.last):
        return Record(suspended_for="jump", reason=f"loss jumped from {was.last.loss:.2f} to {own.loss:.2f}")
    if not (finding := site.fault_in_data):
        if site.shows_skill(rules.skill):
            return Record()
        can_tell = site.usual >= TRUSTED_SKILL and own.local_skill is not None and own.error <= LARGEST_ERROR
        if not (can_tell and site.falls_short(best, site.expected)):
            return Record(streak=was.streak)
        finding = f"skill {best:.2f} (standard error {own.error:.2f}) where {site.expected:.2f} is expected"
    if was.streak + 1 >= rules.patience:
        reason = f"abnormal {rules.patience} rounds running: {finding}"
        return Record(suspended_for="streak", reason=reason, for_data=bool(site.fault_in_data))
    return Record(streak=was.streak + 1, reason=f"abnormal: {finding}")


def _recheck(was: Record, site: _Comparison) -> Record:
    own, back = site.own, Record(reason="passed its re-check")
    if site.fault_in_data:
        return was.model_copy(update={"streak": 0})
    share = max(site.rules.skill, SHARE_TO_RETURN)
    cleared = site.shows_skill(share, MARGIN_TO_RETURN) or (
        site.usual >= TRUSTED_SKILL
        and not site.falls_short(own.of_better_model.value, site.expected, MARGIN_TO_RETURN)
    )
    if was.suspended_for == "streak":
        # While the peers have no skill either, mended data is all that a site can show.
        mended = was.for_data and site.usual < TRUSTED_SKILL
        return back if cleared or mended or own.error > LARGEST_ERROR else was
    if site.usual_of_global_model >= TRUSTED_SKILL and own.skill >= share * site.usual_of_global_model:
        return back
    # The global model may never serve a site that it no longer learns from. But a site can also learn labels
    # that were swapped, so it must not contradict that model either.
    agrees = own.contrasts and all(contrast.skill > CONTRADICTED for contrast in own.contrasts.values())
    streak = was.streak + 1 if cleared and agrees else 0
    return back if streak >= site.rules.patience else was.model_copy(update={"streak": streak})
