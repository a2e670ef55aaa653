"""The server's protocol: what it asks of the sites, and in which order. It need not read what it adds.

`policy` decides who trains and whose update counts, and `bookkeeping` writes down what happened.
"""

import time
from collections.abc import Mapping

from ecgfed_core.contracts import SERVER, Fleet, Job, Outlook
from ecgfed_core.data.scorer import Scorer
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation import divergence
from ecgfed_core.federation.backlog import Backlog
from ecgfed_core.federation.bookkeeping import Books
from ecgfed_core.federation.changelog import ChangeLog
from ecgfed_core.federation.checkpoint import Checkpoint, Final, Member
from ecgfed_core.federation.link import ClearCodec, Link
from ecgfed_core.federation.messages import Change, Duty, Hello, Instruction, Introduction, Report
from ecgfed_core.federation.policy import RoundPolicy, check_introductions
from ecgfed_core.federation.replica import Replica
from ecgfed_core.federation.summary import write_summary
from ecgfed_core.federation.wire import Answer, exchange
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.learning.transfer import initial_network, network_to_train
from ecgfed_core.learning.weights import build_network, find_moving, read_weights, write_weights


class Server:
    def __init__(self, job: Job, fleet: Fleet) -> None:
        self.config, self.folder, self.observer, self.fleet = job.config, job.folder, job.observer, fleet
        self.link = Link(self.config.transport, self.folder.run_id, SERVER, fleet.keys, fleet.run_keys)
        self.log = ChangeLog(self.folder.server / "changes")
        saved = self.folder.checkpoint
        self.state = Checkpoint.load(saved) if saved.exists() else self._begin()
        self.shape = self.config.sized(self.state.shape)
        self.policy = RoundPolicy(job, self.state, self.link)
        self.books = Books(job, self.state)
        self.replica = None
        if not self.link.hides_updates:
            moving = find_moving(network_to_train(self.config, self.shape))
            moving |= len(moving) == self.state.weights  # Format 1 sent frozen weights too.
            self.replica = Replica(
                self.folder.server,
                moving,
                self.config.aggregator,
                self.link.codec,
                self.config.averaged_rounds,
            )
        self.backlog = Backlog(self.log, self.replica)

    def run(self) -> None:
        for note in self.state.notes:
            self.observer.note(note)
        if self.state.round:
            self.observer.note(f"Resuming {self.folder.path} after round {self.state.round}.")
        while self.state.round < self.config.rounds:
            self._round(self.state.round + 1)
        divergence.check_progress(self.state)
        self.observer.round_started(self.config.rounds + 1, self.config.rounds, {}, self.books.latest)
        if self.config.task.is_tuned() and not self.state.final:
            self._tune()
        self._finish()

    def _begin(self) -> Checkpoint:
        hellos = dict.fromkeys(self.fleet.nodes, Hello())
        answers = exchange(self.fleet, self.link, "query", 0, hellos, Introduction)
        introductions = {site: answer.content for site, answer in answers.items() if answer.content}
        absent = [f"{site} ({answer.failure})" for site, answer in answers.items() if not answer.content]
        if not introductions:
            raise EcgfedError(f"No site answered at the start: {', '.join(absent)}.")
        notes = check_introductions(introductions, self.config, self.link)
        shape = self.config.sized(next(iter(introductions.values())).shape)
        network = initial_network(self.config, shape, notes.append)
        self.log.add(Change(round=0, payload=ClearCodec().encode(read_weights(network))))
        state = Checkpoint(
            weights=int(find_moving(network).sum()),
            members={site: Member(introduction=own) for site, own in introductions.items()},
            notes=notes + [f"The run began without {site}." for site in absent],
        )
        counts = dict(zip(self.config.task.count_names(shape), state.counts, strict=True))
        sizes = [own.size - own.size_raised_by for own in introductions.values()]
        trained = sum(own.numel() for own in network.parameters() if own.requires_grad)
        outlook = Outlook(sizes, counts, trained, shape.outputs, state.counts_noise)
        state.notes += self.config.privacy.forecast(self.config, outlook)
        return state

    def _round(self, number: int) -> None:
        started, shares = time.monotonic(), self.policy.draw(number)
        sizes = {site: self.state.members[site].introduction.size for site in shares}
        self.observer.round_started(number, self.config.rounds, sizes, self.books.latest)
        answers, reports = self._instruct(number, "watch", shares)
        self.policy.review(number, reports)
        verdicts = {
            site: self.policy.screen(number, site, own, site in shares) for site, own in answers.items()
        }
        updates = {
            site: reports[site].update or b"" for site in verdicts if verdicts[site].status == "trained"
        }
        change, outcome = self.policy.combine(number, updates, shares)
        divergence.check_updates(number, reports, self.state, change.payload is not None)
        self.log.add(change)
        self.books.close_round(number, answers, verdicts, outcome, time.monotonic() - started)
        self.backlog.prune(self.state.applied, number)

    def _tune(self) -> None:
        """Let the task choose its thresholds on the final model's validation, before any test is scored."""
        _, reports = self._instruct(self.config.rounds + 1, "tune", {})
        sound = [own.validation for site, own in reports.items() if site not in self.state.suspended]
        self.state.tuned = Scorer(self.config.task, self.shape, "validation").tune(sound)

    def _finish(self) -> None:
        answers, reports = self._instruct(self.config.rounds + 1, "finish", {})
        final = self.state.final | {site: Final.of(own) for site, own in reports.items() if own.test}
        if not final:
            raise EcgfedError("No site answered the final request. Repeat the command with --resume.")
        for site in sorted(self.state.members.keys() - final.keys()):
            self.observer.note(
                f"{site} lacks the final model, and the test figures lack it: {answers[site].failure}. "
                "Once it is back, repeat the command with --resume."
            )
        self.books.close_run(
            final, [note for own in reports.items() for note in divergence.describe_unscored(*own)]
        )
        self.backlog.prune(self.state.applied, self.state.round)
        if self.replica:
            network = build_network(self.config.model, self.shape)
            write_weights(network, self.replica.weights)
            decision = self.config.task.decision(self.state.counts, self.state.tuned, self.shape)
            TrainedModel(self.config, self.shape, network, *decision).save(self.folder.model)
        write_summary(self.folder.summary, self.config, self.state, final)

    def _instruct(
        self, number: int, duty: Duty, shares: Mapping[str, float]
    ) -> tuple[dict[str, Answer[Report]], dict[str, Report]]:
        """One exchange, in which the sites with a share train. It brings the last round's validation too."""
        members, applied, away = self.state.members, self.state.applied, self.fleet.away()
        due = [site for site in members if site not in self.state.final]
        asked = [site for site in due if site not in away or applied[site] >= number - 2]
        owed = self.backlog.owed({site: applied[site] for site in asked}, number - 1)
        donors, counts = self.backlog.donors(applied, asked, number - 1), self.state.counts
        requests = {
            site: Instruction(
                duty="train" if site in shares else duty,
                snapshot=owed[site].snapshot,
                changes=owed[site].changes,
                wants_snapshot=site in donors,
                class_counts=counts,
                alone=len(members) == 1,
                tuned=self.state.tuned if duty == "finish" else None,
                share=shares.get(site, 0.0),
                steps_spent=spent.steps if (spent := members[site].spent) else 0,
            )
            # Largest first, so that no worker is left with a long job at the end.
            for site in sorted(asked, key=lambda site: -members[site].introduction.size * (site in shares))
        }
        answers = dict.fromkeys(due, Answer[Report](failure="it is offline"))
        for site, answer in exchange(self.fleet, self.link, "train", number, requests, Report).items():
            answers[site] = self.policy.checked(answer)
        reports = {site: answer.content for site, answer in answers.items() if answer.content}
        self.books.take_reports(number, reports)
        self.backlog.take_snapshot(reports.values(), number - 1)
        divergence.check_model(number - 1, reports, self.state)
        return answers, reports
