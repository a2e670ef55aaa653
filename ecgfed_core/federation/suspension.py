"""Which sites are set aside, judged on the health that each released.

A site is abnormal when neither the global model nor its own gets anything from its waveforms, while
its peers' do. A high loss alone counts for nothing: rare classes and hard patients give that too.
"""

from collections.abc import Mapping
from statistics import median
from typing import Literal

from ecgfed_core.contracts import Options, Suspension
from ecgfed_core.federation.health import Health

# Until the peers' median skill reaches this, the fault may be the model's, and nobody is judged.
TRUSTED_SKILL = 0.5
SHARE_TO_RETURN = 0.5
# In nats. A small loss can double by chance.
SMALLEST_JUMP = 0.5


class Standing(Options):
    suspended_for: Literal["jump", "streak"] | None = None
    reason: str = ""
    streak: int = 0
    last: Health | None = None


def review(
    standings: Mapping[str, Standing], health: Mapping[str, Health], rules: Suspension
) -> dict[str, Standing]:
    """Each site's standing after a round. A site that sent no health keeps the one it had."""
    reviewed = dict(standings)
    for site, own in health.items():
        peers = [(standings[peer].last, now) for peer, now in health.items() if peer != site]
        standing = _judge(standings[site], own, peers, rules) if peers else standings[site]
        reviewed[site] = standing.model_copy(update={"last": own})
    return reviewed


def _judge(
    was: Standing, own: Health, peers: list[tuple[Health | None, Health]], rules: Suspension
) -> Standing:
    # Coming back takes more than staying in, so that a site near the line does not flicker.
    share = max(rules.skill, SHARE_TO_RETURN) if was.suspended_for else rules.skill
    served = _keeps_up(own.skill, median(now.skill for _, now in peers), share)
    usual = median(_best_skill(now) for _, now in peers)
    learns = _keeps_up(_best_skill(own), usual, share)

    if was.suspended_for:
        # After a jump, learning its own labels is no proof: it can also learn labels that were swapped.
        recovered = served if was.suspended_for == "jump" else learns
        return Standing(reason="passed its re-check") if recovered else was
    if served is False and was.last and _jumped(was.last, own, peers, rules):
        return Standing(
            suspended_for="jump", reason=f"loss jumped from {was.last.loss:.2f} to {own.loss:.2f}"
        )
    if learns:
        return Standing()
    if learns is None or own.local_skill is None:
        return Standing(streak=was.streak)
    finding = f"skill {_best_skill(own):.2f} beside its peers' {usual:.2f}"
    if was.streak + 1 >= rules.patience:
        return Standing(suspended_for="streak", reason=f"abnormal {rules.patience} rounds running: {finding}")
    return Standing(streak=was.streak + 1, reason=f"abnormal: {finding}")


def _best_skill(health: Health) -> float:
    return max(health.skill, health.skill if health.local_skill is None else health.local_skill)


def _keeps_up(skill: float, usual: float, share: float) -> bool | None:
    return skill >= share * usual if usual >= TRUSTED_SKILL else None


def _jumped(last: Health, own: Health, peers: list[tuple[Health | None, Health]], rules: Suspension) -> bool:
    """Whether the site's loss leapt beyond what a worse global model did to everyone's."""
    growth = [now.loss / before.loss for before, now in peers if before and before.loss > 0]
    expected = last.loss * max(1.0, median(growth) if growth else 1.0)
    return last.skill >= TRUSTED_SKILL and own.loss > max(rules.jump * expected, expected + SMALLEST_JUMP)
