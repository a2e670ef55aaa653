"""The round loop. The server selects, screens and adds; it does not need to read what it adds."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from ecgfed_core.contracts import EVERYONE, SERVER, Fleet, Job
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation import divergence
from ecgfed_core.federation.backlog import Backlog
from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.link import ClearCodec, Link
from ecgfed_core.federation.messages import Change, Hello, Instruction, Introduction, Report
from ecgfed_core.federation.records import Checkpoint, Final, Member, Row, write_history
from ecgfed_core.federation.replica import Replica, checked
from ecgfed_core.federation.summary import write_summary
from ecgfed_core.federation.suspension import review
from ecgfed_core.federation.wire import Answer, exchange
from ecgfed_core.learning.scoring import prior_offset
from ecgfed_core.learning.trained import TrainedModel, initial_network
from ecgfed_core.learning.weights import build_network, read_weights, write_weights
from ecgfed_core.metrics import Tally, threshold_for
from ecgfed_core.seeds import stream
from ecgfed_core.storage import write_file


class Server:
    def __init__(self, job: Job, fleet: Fleet) -> None:
        self.config, self.folder, self.observer, self.fleet = job.config, job.folder, job.observer, fleet
        self.link = Link(self.config.transport, self.folder.run_id, SERVER, fleet.keys, fleet.run_keys)
        self.log = ChangeLog(self.folder.server / "changes")
        self.checkpoint = self.folder.checkpoint
        self.state = Checkpoint.load(self.checkpoint) if self.checkpoint.exists() else self._begin()
        self.origin = job.started - self.state.seconds
        self.members = self.state.members
        introductions = [member.introduction for member in self.members.values()]
        self.shape = introductions[0].shape
        self.class_counts = np.sum([intro.class_counts for intro in introductions], 0).clip(0).tolist()
        self.accuracy: float | None = None
        self.replica = None
        if not self.link.hides_updates:
            self.replica = Replica(
                self.folder.server, self.state.weights, self.config.aggregator, self.link.codec
            )
        self.backlog = Backlog(self.log, self.replica)

    def run(self) -> None:
        for doubt in self.state.doubts:
            self.observer.note(doubt)
        if self.state.round:
            self.observer.note(f"Resuming {self.folder.path} after round {self.state.round}.")
        while self.state.round < self.config.rounds:
            self._round(self.state.round + 1)
        self._finish()

    def _begin(self) -> Checkpoint:
        answers = exchange(
            self.fleet, self.link, "query", 0, dict.fromkeys(self.fleet.nodes, Hello()), Introduction
        )
        members = {
            site: Member(introduction=answer.content) for site, answer in answers.items() if answer.content
        }
        absent = {site: f"{site} ({answers[site].failure})" for site in answers if site not in members}
        if not members:
            raise EcgfedError(f"No site answered at the start: {', '.join(absent.values())}.")
        first, shape = next((site, member.introduction.shape) for site, member in members.items())
        for site, member in members.items():
            for key, value in member.introduction.shape:
                if value != (expected := getattr(shape, key)):
                    raise EcgfedError(
                        f"{site} has {key} {value}, but {first} has {expected}. Make them agree."
                    )
        if (drawn := self.config.aggregator.how_many(len(members))) < self.link.codec.fewest_sites:
            raise EcgfedError(f"A round has {drawn} site(s), too few for an encrypted sum. Add sites.")
        weights = read_weights(initial_network(self.config, shape))
        self.log.add(Change(round=0, payload=ClearCodec().encode(weights)))
        doubts = [*self.config.privacy.doubts([member.introduction.size for member in members.values()])]
        doubts += [
            f"The {part} figures lack {', '.join(sites)}: the {part} patients there are too few to report on."
            for part in ("validation", "test")
            if (sites := [site for site, own in members.items() if part in own.introduction.withholds])
        ]
        doubts += [
            f"{site} leaves out the records of {own.introduction.waived} label(s) that the run does not name."
            for site, own in members.items()
            if own.introduction.waived
        ]
        doubts += [f"The run began without {site}." for site in absent.values()]
        return Checkpoint(weights=len(weights), members=members, doubts=doubts)

    def _round(self, number: int) -> None:
        started, shares = time.monotonic(), self._draw(number)
        answers = self._instruct(number, shares)
        reports = {site: answer.content for site, answer in answers.items() if answer.content}
        divergence.check_model(number - 1, reports, self.state)
        self._review(number, reports)
        if number > 1:  # Round 1 reports on the untrained model.
            self._move_operating_point(reports)
        rows = [self._screen(number, site, answer, site in shares) for site, answer in answers.items()]
        used = [row for row in rows if row.status == "trained"]
        total = Row(round=number, site=EVERYONE, status="combined", reason=f"{len(used)} site(s)")
        enough = len(used) >= self.link.codec.fewest_sites
        divergence.check_updates(number, reports, self.state, enough)
        if enough:
            self.log.add(
                self._combine(number, {row.site: reports[row.site].update or b"" for row in used}, shares)
            )
        else:
            self.log.add(Change(round=number))
            total.status = "skipped"
            total.reason = f"{len(used)} usable update(s), and {self.link.codec.fewest_sites} needed"
            self.observer.note(f"Round {number} left the model as it was: {total.reason}.")
        total.bytes_up = sum(row.bytes_up for row in rows)
        total.bytes_down = sum(row.bytes_down for row in rows)
        total.seconds = time.monotonic() - started
        self.state.totals.update(milliseconds=round(1000 * total.seconds))
        self.state.totals.update([total.status], bytes_up=total.bytes_up, bytes_down=total.bytes_down)
        self.state.totals.update(updates=len(used), update_bytes=sum(row.bytes_up for row in used))
        settled, self.state.recent, self.state.round = self.state.recent, [*rows, total], number
        self._save(settled)

    def _draw(self, number: int) -> dict[str, float]:
        """The sites that train, with their shares. Suspended ones train too: that is their re-check."""
        aggregator, rng = self.config.aggregator, stream(self.config.seed, "select", number)
        suspended = [site for site, member in self.members.items() if member.standing.suspended_for]
        eligible = [site for site in self.members if site not in suspended]
        drawn = aggregator.select(eligible, rng) if eligible else []
        # A fraction of the sites left in good standing can be too few for an encrypted sum.
        spare = [eligible[index] for index in rng.permutation(len(eligible)) if eligible[index] not in drawn]
        drawn += spare[: max(0, self.link.codec.fewest_sites - len(drawn))]
        intros = {site: self.members[site].introduction for site in drawn + suspended}
        weights = {
            site: aggregator.site_weight(intro.size, intro.class_counts, self.class_counts)
            for site, intro in intros.items()
        }
        if not all(0 < weight < np.inf for weight in weights.values()):
            raise EcgfedError(f"{aggregator.title}: every site's weight must be a positive number.")
        total = sum(weights.values())
        return {site: weight / total for site, weight in weights.items()}

    def _review(self, number: int, reports: Mapping[str, Report]) -> None:
        rules = self.config.aggregator.suspension
        health = {site: report.health for site, report in reports.items() if report.health}
        if number == 1 and rules.enabled and len(health) < 2 <= len(self.members):
            self.observer.note(
                "The sites have too little data to measure their health, so none can be suspended."
            )
        before = {site: member.standing for site, member in self.members.items()}
        for site, standing in review(before, health, rules).items():
            self.members[site].standing = standing
            if standing.suspended_for:
                self.members[site].suspended_rounds.append(number)
            if bool(standing.suspended_for) != bool(before[site].suspended_for):
                verdict = "suspended" if standing.suspended_for else "back"
                self.observer.note(f"Round {number}: {site} is {verdict}: {standing.reason}.")

    def _move_operating_point(self, reports: Mapping[str, Report]) -> None:
        """The sites scored with the present lifts, so their threshold is what is left to take off."""
        if not (point := self.config.operating_point):
            return
        label = self.shape.classes.index(point.label)
        sound = [
            own.validation for site, own in reports.items() if not self.members[site].standing.suspended_for
        ]
        if (threshold := threshold_for(sound, label, point.specificity)) is not None:
            self.state.lifts = self.state.lifts or [0.0] * len(self.shape.classes)
            self.state.lifts[label] -= threshold

    def _instruct(self, number: int, shares: Mapping[str, float]) -> dict[str, Answer[Report]]:
        """One exchange with every site, which also brings the previous round's validation."""
        finishing = number > self.config.rounds
        sizes = {site: self.members[site].introduction.size for site in shares}
        self.observer.round_started(number, self.config.rounds, sizes, self.accuracy)
        away = self.fleet.away()
        due = [site for site in self.members if site not in self.state.final]
        asked = [site for site in due if site not in away or self.members[site].applied >= number - 2]
        applied = self._applied()
        owed = self.backlog.owed({site: applied[site] for site in asked}, number - 1)
        donors = self.backlog.donors(applied, asked, number - 1)
        requests = {
            site: Instruction(
                task="finish" if finishing else "train" if site in shares else "watch",
                snapshot=owed[site].snapshot,
                changes=owed[site].changes,
                wants_snapshot=site in donors,
                class_counts=self.class_counts,
                lifts=self.state.lifts,
                share=shares.get(site, 0.0),
                steps_spent=spent.steps if (spent := self.members[site].spent) else 0,
            )
            # Largest first, so that no worker is left with a long job at the end.
            for site in sorted(asked, key=lambda site: -sizes.get(site, 0))
        }
        answers = dict.fromkeys(due, Answer[Report](failure="it is offline"))
        answers |= exchange(self.fleet, self.link, "train", number, requests, Report)
        validation = {}
        for site, answer in answers.items():
            if (report := answer.content) is None:
                continue
            if all(
                tally.fits(len(self.shape.classes)) for tally in (report.validation, report.test) if tally
            ):
                self.members[site].applied, self.members[site].spent = number - 1, report.spent
                validation[site] = report.validation
            else:
                answers[site] = Answer(failure="reply refused: its counts are misshapen")
        reports = [answer.content for answer in answers.values() if answer.content]
        self.backlog.take_snapshot(reports, number - 1)
        self._record_skipped_steps(reports)
        if validation and not self.state.final:
            self._record_validation(validation | {EVERYONE: Tally.total(list(validation.values()))})
        return answers

    def _applied(self) -> dict[str, int]:
        return {site: member.applied for site, member in self.members.items()}

    def _record_skipped_steps(self, reports: Sequence[Report]) -> None:
        """Only those who hold the model can tell, and they do so a round later."""
        totals, skipped = self.state.totals, max((report.skipped_steps for report in reports), default=0)
        if skipped > totals["not finite"] and self.state.recent:
            totals.update(dict.fromkeys(("not finite", "skipped"), skipped - totals["not finite"]))
            last = self.state.recent[-1]
            last.status, last.reason = "skipped", f"the step of {self.config.aggregator.title} is not finite"
            self.observer.note(f"Round {last.round} left the model as it was: {last.reason}.")

    def _record_validation(self, tallies: Mapping[str, Tally]) -> None:
        for row in (row for row in self.state.recent if row.site in tallies):
            scores = tallies[row.site].scores(self.shape.classes)
            row.validation_accuracy = scores["accuracy"]
            row.validation_balanced_accuracy = self.accuracy = scores["balanced_accuracy"]  # `all` is last.

    def _screen(self, number: int, site: str, answer: Answer[Report], asked: bool) -> Row:
        """A site's line in the history. Only the status "trained" lets its update count."""
        report, standing = answer.content, self.members[site].standing
        row = Row(round=number, site=site, status="trained", reason=standing.reason)
        row.bytes_up, row.bytes_down = answer.bytes_up, answer.bytes_down
        if standing.suspended_for:
            row.status = "suspended"
        elif report is None:
            row.status, row.reason = "missed", answer.failure
        elif report.withheld:
            row.status, row.reason = "withheld", report.withheld
        elif not asked:
            row.status = "idle"
        elif not self.link.codec.accepts(report.update or b"", self.state.weights):
            row.status, row.reason = "rejected", "update is misshapen or not finite"
        if row.status in ("missed", "withheld", "rejected"):
            self.observer.note(f"Round {number} goes on without {site}: {row.reason}.")
        if report:
            row.train_loss = report.train_loss
            if health := report.health:
                row.probe_loss, row.skill, row.local_skill = health.loss, health.skill, health.local_skill
            if report.spent:
                row.epsilon = report.spent.epsilon
                row.epsilon_unit = report.spent.unit + ("" if report.spent.guaranteed else " (no guarantee)")
        return row

    def _combine(self, number: int, updates: Mapping[str, bytes], shares: Mapping[str, float]) -> Change:
        codec = self.link.codec
        if self.link.hides_updates:
            divisor = sum(shares[site] for site in updates)
            return Change(round=number, payload=codec.add(list(updates.values())), divisor=divisor)
        plain = [
            codec.decode(update, self.state.weights) / np.float32(shares[s]) for s, update in updates.items()
        ]
        combined = self.config.aggregator.combine(plain, [shares[site] for site in updates])
        return Change(
            round=number,
            payload=codec.encode(checked(combined, plain[0], self.config.aggregator, "combine"), 1.0),
        )

    def _save(self, settled: list[Row]) -> None:
        """The checkpoint commits a round; no party applies a change before it."""
        self.state.seconds = time.monotonic() - self.origin
        self.state.settled_bytes = write_history(
            self.folder.history, self.state.settled_bytes, settled, self.state.recent
        )
        write_file(self.checkpoint, self.state.model_dump_json().encode())
        self.backlog.prune(self._applied(), self.state.round)

    def _finish(self) -> None:
        divergence.check_progress(self.state)
        answers = self._instruct(self.config.rounds + 1, {})
        reports = {site: answer.content for site, answer in answers.items() if answer.content}
        divergence.check_model(self.config.rounds, reports, self.state)
        final = self.state.final | {
            site: Final(validation=own.validation, test=own.test) for site, own in reports.items() if own.test
        }
        if not final:
            raise EcgfedError("No site answered the final request. Repeat the command with --resume.")
        for site in sorted(self.members.keys() - final.keys()):
            self.observer.note(
                f"{site} lacks the final model, and the test figures lack it: {answers[site].failure}. "
                "Once it is back, repeat the command with --resume."
            )
        doubts = (doubt for own in reports.items() for doubt in divergence.describe_unscored(*own))
        self.state.final, self.state.doubts = final, list(dict.fromkeys([*self.state.doubts, *doubts]))
        self._save([])
        if self.replica:
            network = build_network(self.config.model, self.shape)
            write_weights(network, self.replica.weights)
            offset = prior_offset(self.class_counts, self.config.prior_correction, self.state.lifts)
            TrainedModel(self.config, self.shape, network, offset).save(self.folder.model)
        write_summary(self.folder.summary, self.config, self.state, final)
