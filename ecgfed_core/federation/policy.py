"""The server's decisions: who may join, who trains, whose update counts, and how updates combine."""

from collections.abc import Mapping
from typing import NamedTuple, get_args

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import HeldOut, Job
from ecgfed_core.data.scorer import Scorer
from ecgfed_core.errors import EcgfedError, counted, did_you_mean
from ecgfed_core.federation.checkpoint import Checkpoint
from ecgfed_core.federation.history import Status
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Change, Introduction, Report
from ecgfed_core.federation.replica import checked
from ecgfed_core.federation.shared_noise import divisor_of
from ecgfed_core.federation.wire import Answer
from ecgfed_core.seeds import stream


class Verdict(NamedTuple):
    status: Status
    reason: str


def check_introductions(sites: Mapping[str, Introduction], config: RunConfig, link: Link) -> list[str]:
    """Refuse sites that cannot train together, and give what the user must be told of the others."""
    first, shape = next((site, own.shape) for site, own in sites.items())
    for site, own in sites.items():
        for key, value, expected in own.shape.differences(shape):
            raise EcgfedError(f"{site} has {key} {value}, but {first} has {expected}. Make them agree.")
    if (left_out := config.split.leave_out) and left_out not in sites:
        raise EcgfedError(f"split.leave_out: {left_out} is not in this run. {did_you_mean(left_out, sites)}")
    for site in (site for site, own in sites.items() if not own.size and site != left_out):
        raise EcgfedError(f"{site} has nothing to train on. Run without it.")
    others, fewest = len(sites) - 1, link.codec.fewest_sites
    if (left_out or config.external_test) and (not others or config.aggregator.how_many(others) < fewest):
        raise EcgfedError(
            f"With one of {len(sites)} sites left out, too few remain: a round needs {fewest}. "
            f"Add sites, or remove {'split.leave_out' if left_out else 'external_test'}."
        )
    if (drawn := config.aggregator.how_many(len(sites))) < link.codec.fewest_sites:
        raise EcgfedError(f"A round has {counted(drawn, 'site')}, too few for an encrypted sum. Add sites.")
    invited = max(len(sites), sites[first].sites)
    if shared := config.privacy.shared_noise(invited):
        if any(own.sites != invited for own in sites.values()):
            raise EcgfedError(f"{config.runtime.title} must tell each site how many share the noise.")
        if drawn < shared.fewest_sites:
            raise EcgfedError(
                f"A round has {drawn} of {invited} sites, and shared noise takes {shared.fewest_sites}. "
                "Bring the others in, or raise privacy.dropouts."
            )
    notes = [*config.privacy.doubts([own.size for own in sites.values()])]
    if config.suspension.enabled and any(own.held_out != "exact" for own in sites.values()):
        notes.append("A deployed private run suspends nobody, since no site's health leaves it.")
    if any(own.held_out == "none" for own in sites.values()):
        notes.append(
            f"The sites keep their validation and test figures, since {config.task.title} cannot give them "
            f"with the noise of {config.privacy.title}. Each site's own run folder has its figures."
        )
    notes += [
        f"The {part} figures lack {', '.join(names)}: the {part} patients there are too few to report on."
        for part in ("validation", "test")
        if (names := [site for site, own in sites.items() if part in own.withholds])
    ]
    return notes + [
        f"{site} leaves out the records of {counted(own.waived, 'label')} that the run does not name."
        for site, own in sites.items()
        if own.waived
    ]


class RoundPolicy:
    def __init__(self, job: Job, state: Checkpoint, link: Link) -> None:
        self._config, self._note, self._state, self._link = job.config, job.observer.note, state, link
        self._invited = next(iter(state.members.values())).introduction.sites
        self._shared = job.config.privacy.shared_noise(self._invited)
        self._fewest = max(link.codec.fewest_sites, self._shared.fewest_sites if self._shared else 0)

    def draw(self, number: int) -> dict[str, float]:
        """The sites that train, with their shares. Suspended ones train too: that is their re-check."""
        aggregator, rng = self._config.aggregator, stream(self._config.seed, "select", number)
        members, suspended, counts = self._state.members, self._state.suspended, self._state.counts
        eligible = [site for site in members if site not in (*suspended, self._config.split.leave_out)]
        drawn = aggregator.select(eligible, rng) if eligible else []
        # A fraction of the sites left in good standing can be too few for an encrypted sum.
        spare = [eligible[index] for index in rng.permutation(len(eligible)) if eligible[index] not in drawn]
        drawn += spare[: max(0, self._fewest - len(drawn))]
        intros = {site: members[site].introduction for site in drawn + suspended}
        weights = {
            site: aggregator.site_weight(own.size, own.class_counts, counts) for site, own in intros.items()
        }
        if not all(0 < weight < np.inf for weight in weights.values()):
            raise EcgfedError(f"{aggregator.title}: every site's weight must be a positive number.")
        total = sum(weights.values())
        return {site: weight / total for site, weight in weights.items()}

    def checked(self, answer: Answer[Report]) -> Answer[Report]:
        """The answer, unless it holds statistics that are not of this run's task."""
        try:
            for part in get_args(HeldOut):
                if statistics := getattr(answer.content, part, None):
                    Scorer(self._config.task, self._state.shape, part).scores([statistics])
            if answer.content and (own := answer.content.adaptation) and own.test:
                Scorer(self._config.task, self._state.shape, "test").scores([own.test])
        except ValueError, LookupError, TypeError:
            return Answer(failure="reply refused: its counts are misshapen")
        return answer

    def review(self, number: int, reports: Mapping[str, Report]) -> None:
        members, rules = self._state.members, self._config.suspension
        health = {site: report.health for site, report in reports.items() if report.health}
        measured = sum(
            own.introduction.held_out == "exact" for own in members.values() if own.introduction.size
        )
        if number == 1 and rules.enabled and len(health) < 2 <= measured:
            self._note("The sites have too little data to measure their health, so none can be suspended.")
        before = {site: member.standing for site, member in members.items()}
        for site, standing in rules.review(before, health).items():
            members[site].standing = standing
            if standing.suspended_for:
                members[site].suspended_rounds.append(number)
            if bool(standing.suspended_for) != bool(before[site].suspended_for):
                verdict = "suspended" if standing.suspended_for else "back"
                self._note(f"Round {number}: {site} is {verdict}: {standing.reason}.")

    def screen(self, number: int, site: str, answer: Answer[Report], drawn: bool) -> Verdict:
        """Only the status "trained" lets a site's update count."""
        report, standing = answer.content, self._state.members[site].standing
        if standing.suspended_for:
            return Verdict("suspended", standing.reason)
        if report is None:
            verdict = Verdict("missed", answer.failure)
        elif report.withheld:
            verdict = Verdict("withheld", report.withheld)
        elif drawn and not self._link.codec.accepts(report.update or b"", self._state.weights):
            verdict = Verdict("rejected", "update is misshapen or not finite")
        else:
            return Verdict("trained" if drawn else "idle", standing.reason)
        self._note(f"Round {number} goes on without {site}: {verdict.reason}.")
        return verdict

    def combine(
        self, number: int, updates: Mapping[str, bytes], shares: Mapping[str, float]
    ) -> tuple[Change, Verdict]:
        codec, aggregator, weights = self._link.codec, self._config.aggregator, [shares[s] for s in updates]
        if len(updates) < self._fewest:
            reason = f"{counted(len(updates), 'usable update')}, and {self._fewest} needed"
            self._note(f"Round {number} left the model as it was: {reason}.")
            return Change(round=number), Verdict("skipped", reason)
        if self._link.hides_updates:
            divisor, total = sum(weights), codec.add(list(updates.values()))
            if self._shared:
                units = sum(self._state.members[site].introduction.size for site in updates)
                rate = self._config.train.rate_in(number, self._config.rounds, 0.5)
                divisor = divisor_of(self._shared, self._invited, units, rate)
            change = Change(round=number, payload=total, divisor=divisor, sites=len(updates))
        else:
            size = self._state.weights
            plain = [codec.decode(update, size) / np.float32(shares[s]) for s, update in updates.items()]
            combined = checked(aggregator.combine(plain, weights), plain[0], aggregator, "combine")
            change = Change(round=number, payload=codec.encode(combined, 1.0))
        return change, Verdict("combined", counted(len(updates), "site"))
