"""The round loop. The server selects, screens and adds; it does not need to read what it adds."""

import time
from collections.abc import Mapping

import numpy as np

from ecgfed_core.contracts import EVERYONE, SERVER, Fleet, Job
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.link import ClearCodec, Link
from ecgfed_core.federation.messages import Change, Hello, Instruction, Introduction, Report
from ecgfed_core.federation.records import Checkpoint, Member, Row, write_history, write_summary
from ecgfed_core.federation.replica import Replica
from ecgfed_core.federation.suspension import review
from ecgfed_core.federation.wire import Answer, exchange
from ecgfed_core.learning.scoring import prior_offset
from ecgfed_core.learning.trained import TrainedModel, initial_network
from ecgfed_core.learning.weights import build_network, read_weights, write_weights
from ecgfed_core.metrics import Tally
from ecgfed_core.seeds import stream
from ecgfed_core.storage import write_file


class Server:
    def __init__(self, job: Job, fleet: Fleet) -> None:
        self.config, self.folder, self.observer, self.fleet = job.config, job.folder, job.observer, fleet
        self.link = Link(self.config.transport, self.folder.run_id, SERVER, fleet.keys)
        self.log = ChangeLog(self.folder.server / "changes")
        self.checkpoint = self.folder.server / "checkpoint.json"
        self.state = Checkpoint.load(self.checkpoint) if self.checkpoint.exists() else self._begin()
        self.origin = job.started - self.state.seconds
        self.members = self.state.members
        introductions = [member.introduction for member in self.members.values()]
        self.shape = introductions[0].shape
        self.class_counts = np.sum([intro.class_counts for intro in introductions], 0).clip(0).tolist()
        self.replica = None
        if not self.link.hides_updates:
            self.replica = Replica(
                self.folder.server, self.state.weights, self.config.aggregator, self.link.codec
            )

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
        if absent := [f"{site} ({answers[site].failure})" for site in answers if site not in members]:
            raise EcgfedError(f"Every site must answer at the start, and these did not: {', '.join(absent)}.")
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
        doubts = self.config.privacy.doubts([member.introduction.size for member in members.values()])
        return Checkpoint(weights=len(weights), members=members, doubts=list(doubts))

    def _round(self, number: int) -> None:
        started, aggregator = time.monotonic(), self.config.aggregator
        suspended = [site for site, member in self.members.items() if member.standing.suspended_for]
        eligible = [site for site in self.members if site not in suspended]
        drawn = aggregator.select(eligible, stream(self.config.seed, "select", number)) if eligible else []
        # Suspended sites train too: that is their re-check.
        weights = {
            site: aggregator.weight(self.members[site].introduction.size) for site in drawn + suspended
        }
        shares = {site: weight / sum(weights.values()) for site, weight in weights.items()}

        answers = self._instruct(number, shares)
        reports = {site: answer.content for site, answer in answers.items() if answer.content}
        health = {site: report.health for site, report in reports.items() if report.health}
        standings = {site: member.standing for site, member in self.members.items()}
        for site, standing in review(standings, health, aggregator.suspension).items():
            self.members[site].standing = standing
            if bool(standing.suspended_for) != (site in suspended):
                verdict = "suspended" if standing.suspended_for else "back"
                self.observer.note(f"Round {number}: {site} is {verdict}: {standing.reason}.")

        rows = [self._screen(number, site, answer, site in shares) for site, answer in answers.items()]
        if (
            drawn
            and all(row.reason == "update is not finite" for row in rows if row.site in drawn)
            and number == 1
        ):
            raise EcgfedError(
                "Training diverged at every site. Lower train.learning_rate, or set train.clip_norm."
            )
        updates = {row.site: reports[row.site].update or b"" for row in rows if row.status == "trained"}
        total = Row(round=number, site=EVERYONE, status="combined", reason=f"{len(updates)} site(s)")
        if len(updates) >= self.link.codec.fewest_sites:
            self.log.add(self._combine(number, updates, shares))
        else:
            self.log.add(Change(round=number))
            total.status = "skipped"
            total.reason = f"{len(updates)} usable update(s), and {self.link.codec.fewest_sites} needed"
            self.observer.note(f"Round {number} left the model as it was: {total.reason}.")
        total.bytes_up, total.bytes_down = (
            sum(row.bytes_up for row in rows),
            sum(row.bytes_down for row in rows),
        )
        total.seconds = time.monotonic() - started
        self.state.history += [*rows, total]
        self.state.round = number
        self._save()

    def _instruct(self, number: int, shares: Mapping[str, float]) -> dict[str, Answer[Report]]:
        """One exchange with every site, which also brings the previous round's validation."""
        finishing = number > self.config.rounds
        sizes = {site: self.members[site].introduction.size for site in shares}
        scored = (
            row.validation_balanced_accuracy for row in reversed(self.state.history) if row.site == EVERYONE
        )
        self.observer.round_started(
            number, self.config.rounds, sizes, next((s for s in scored if s is not None), None)
        )
        changes = list(self.log.between(min(member.applied for member in self.members.values()), number))
        requests = {
            site: Instruction(
                task="finish" if finishing else "train" if site in shares else "watch",
                changes=[change for change in changes if change.round > self.members[site].applied],
                class_counts=self.class_counts,
                share=shares.get(site, 0.0),
            )
            # Largest first, so that no worker is left with a long job at the end.
            for site in sorted(self.members, key=lambda site: -sizes.get(site, 0))
        }
        answers = exchange(self.fleet, self.link, "train", number, requests, Report)
        validation = {}
        for site, answer in answers.items():
            if (report := answer.content) is None:
                continue
            if not all(
                tally.fits(len(self.shape.classes)) for tally in (report.validation, report.test) if tally
            ):
                answers[site] = Answer(failure="reply refused: its counts are misshapen")
                continue
            self.members[site].applied, self.members[site].spent = number - 1, report.spent
            validation[site] = report.validation
        if validation:
            validation[EVERYONE] = Tally.total(list(validation.values()))
        for row in self.state.history[-len(self.members) - 1 :]:
            if row.site in validation:
                scores = validation[row.site].scores(self.shape.classes)
                row.validation_accuracy = scores["accuracy"]
                row.validation_balanced_accuracy = scores["balanced_accuracy"]
        return answers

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
                row.epsilon, row.epsilon_unit = report.spent.epsilon, report.spent.unit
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
        return Change(round=number, payload=codec.encode(combined, 1.0))

    def _save(self) -> None:
        """The checkpoint commits a round; no party applies a change before it."""
        self.state.seconds = time.monotonic() - self.origin
        write_file(self.checkpoint, self.state.model_dump_json().encode())
        write_history(self.folder.history, self.state.history)
        if self.replica:
            self.replica.catch_up(self.log.between(self.replica.round, self.state.round + 1))
        self.log.drop_through(min(member.applied for member in self.members.values()))

    def _finish(self) -> None:
        answers = self._instruct(self.config.rounds + 1, {})
        reports = {site: answer.content for site, answer in answers.items() if answer.content}
        test = {site: report.test for site, report in reports.items() if report.test}
        if not test:
            raise EcgfedError(
                f"No site answered the final request. Try `ecgfed run {self.folder.path} --resume`."
            )
        for site in sorted(self.members.keys() - test.keys()):
            self.observer.note(f"The test figures lack {site}: {answers[site].failure}.")
        self._save()
        if self.replica:
            network = build_network(self.config.model, self.shape)
            write_weights(network, self.replica.weights)
            offset = prior_offset(self.class_counts, self.config.prior_correction)
            TrainedModel(self.config, self.shape, network, offset).save(self.folder.model)
        validation = {site: report.validation for site, report in reports.items()}
        write_summary(self.folder.summary, self.config, self.state, validation, test)
