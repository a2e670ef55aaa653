"""A site's part in one run: its run folder, and what it lets out."""

import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp

from ecgfed_core import (
    HOLDING,
    NOISED,
    SITE_STATE,
    Checkpoint,
    Cohort,
    Difference,
    EcgfedError,
    Final,
    Holding,
    Instruction,
    Introduction,
    Member,
    RecordNote,
    Report,
    RunConfig,
    RunFolder,
    Site,
    SiteState,
    client_app,
    empty_context,
    from_records,
    gather,
    group_statistics,
    save_arrays,
    write_csv,
    write_file,
    write_summary,
)
from ecgfed_core.contracts import Detail, HeldOut, Predictions, Promise, Statistics
from ecgfed_plugins.commands.deploy.held_out import HeldOutSums
from ecgfed_plugins.commands.deploy.ledger import Role
from ecgfed_plugins.commands.run.baselines import ALONE, gain_over_training_alone
from ecgfed_plugins.shared.keys.kit import KEYS, Kit

ACCOUNT = "account.json"


@dataclass
class SiteRun:
    kit: Kit
    folder: RunFolder
    config: RunConfig
    cohort: Cohort
    holding: Holding
    roles: dict[str, Role]
    sites: list[str]
    fewest_patients: int
    weights: int
    # How many of its labels it leaves out, if the server may know.
    waived: int | None
    # How its data differs from the run, in the run's words.
    notes: list[str]
    # For the operator alone.
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.run_id, self.home = self.folder.path.name, self.folder.sites / self.kit.party
        self.run_keys, path = self.home / KEYS, self.home / ACCOUNT
        self.held_out = HeldOutSums(self.home, self.config, self.cohort.shape)
        self._is_private = bool(self.config.privacy.promise())
        held, left_out = self.holding, self.config.split.leave_out
        held = held.in_external_test(left_out == self.kit.party) if left_out else held
        self._labelled = held.labelled(self.cohort)
        # What the server keeps of every site, this site keeps of itself.
        self._account = (
            Checkpoint.load(path) if path.exists() else Checkpoint(weights=self.weights, members={})
        )

    @property
    def has_begun(self) -> bool:
        """Whether it has computed anything for release."""
        return (self.home / SITE_STATE).exists()

    def cost(self) -> Promise | None:
        """To the patient whom it cost most, of what it has computed for release so far."""
        privacy = self.config.privacy
        if not self._is_private or self.held_out.released():
            return privacy.promise()
        return privacy.cost(SiteState.load(self.home / SITE_STATE).guard)

    @cached_property
    def patients(self) -> dict[str, int]:
        real = {role: rows[self.cohort.labelled[rows]] for role, rows in vars(self.holding).items()}
        return {role: len(np.unique(self.cohort.patients[rows])) for role, rows in real.items()}

    @property
    def too_small(self) -> list[str]:
        """The held-out sets that the run asks for or the site has, and that must not be reported on.

        Noise protects a few as well as many, and to name a set in a private run would give its size away.
        """
        roles = ["validation", "test"]
        if left_out := self.config.split.leave_out:  # That site tests on all, who are enough to train on.
            roles = [] if left_out == self.kit.party else ["validation"]
        return [
            role
            for role in roles
            if not self._is_private
            and (self.patients[role] or getattr(self.config.split, role))
            and self.patients[role] < self.fewest_patients
        ]

    def write_folder(self) -> None:
        save_arrays(self.home / HOLDING, vars(self._labelled), {})
        if self.cohort.notes:
            write_csv(self.folder.record_notes, [RecordNote._fields, *self.cohort.notes])
        self.folder.write_config(self.config, self.run_id)

    def answer(self, message: Message) -> Message:
        started, account = time.monotonic(), self._account
        account.totals.update(bytes_down=len(from_records(message)))
        reply = self._app(message, empty_context(message.metadata.run_id, message.metadata.dst_node_id))
        account.totals.update(bytes_up=len(from_records(reply)))
        account.seconds += time.monotonic() - started
        write_file(self.home / ACCOUNT, account.model_dump_json().encode())
        return reply

    @cached_property
    def _app(self) -> ClientApp:
        config = self.config
        if self._is_private:  # Its health would not leave, and a failure to measure it would tell something.
            unwatched = config.suspension.model_copy(update={"enabled": False})
            config = config.model_copy(update={"suspension": unwatched})
        if self.too_small:  # Which model it uses, and that model's counts, would tell of those few.
            config = config.model_copy(update={"adapt": False})
        site = Site(
            self.kit.party,
            config,
            self.run_id,
            self.home,
            self.kit.keys,
            self.cohort,
            self._labelled,
            run_keys=self.run_keys,
            sites=len(self.sites),
            vet_introduction=self._vet_introduction,
            vet_report=self._vet_report,
        )
        return client_app(site)

    def _vet_introduction(self, introduction: Introduction) -> Introduction:
        self._account.members[self.kit.party] = Member(introduction=introduction)
        held_out = "exact" if not self._is_private else "noised" if self.held_out.can_leave else "none"
        return introduction.model_copy(
            update={"withholds": self.too_small, "waived": self.waived, "held_out": held_out}
        )

    def _vet_report(
        self, instruction: Instruction, report: Report, predictions: Mapping[str, Predictions]
    ) -> Report:
        if report.test is not None:
            self._account.tuned = instruction.tuned
            try:
                report = report.model_copy(update={"gain": self._gain(report)})
                self._write_metrics(report)
            except Exception as error:
                if not self._is_private or isinstance(error, OSError):
                    raise
                # Whether the exact figures can be worked out depends on the patients.
                self.note(f"This site's own figures could not be written: {error!r}. The server is not told.")
        # Not even how many of these sets' examples went unscored may leave.
        guarded = [part for part in get_args(HeldOut) if self._is_private or part in self.too_small]
        changes: dict[str, Any] = {
            part: self._in_place_of(part, instruction, predictions[part])
            for part in guarded
            if getattr(report, part) is not None
        }
        changes["unscored"] = {part: rows for part, rows in report.unscored.items() if part not in guarded}
        if "test" in guarded:
            changes["gain"] = None
        elif report.test is not None:
            task, shape = self.config.task, self.cohort.shape
            changes["test"] = report.test | group_statistics(
                task, predictions["test"], shape, self.fewest_patients
            )
        if "validation" in guarded:
            changes["health"] = None
        return report.model_copy(update=changes)

    def _gain(self, report: Report) -> Difference | None:
        if not (self.config.baselines and len(self._labelled.train)):
            return None
        self.note(f"Training alone, for comparison. That model stays in {self.home / ALONE}.")
        used = self.folder.predictions_at(self.kit.party, bool(report.adaptation and report.adaptation.test))
        try:
            return gain_over_training_alone(self.config, self.cohort, self._labelled, self.home, used)
        except EcgfedError as error:  # The shared model's figures are still due.
            self.note(f"Training alone failed: {error}")
            return None

    def _in_place_of(self, part: HeldOut, instruction: Instruction, predictions: Predictions) -> Statistics:
        """A private run's figures leave once, so they wait for the final model."""
        if instruction.duty in ("tune", "finish") and (noised := self.held_out.release(part, predictions)):
            return {NOISED: noised.model_dump()}
        return self._statistics_of_no_rows(instruction.detail(part))

    def _statistics_of_no_rows(self, detail: Detail) -> Statistics:
        task, shape, none = self.config.task, self.cohort.shape, np.zeros(0, np.int64)
        outputs, missed = np.zeros((0, shape.outputs), np.float32), np.zeros(shape.outputs, np.int64)
        predictions = Predictions(outputs, self.cohort.targets[:0], none, none, outputs, missed)
        return task.statistics(predictions, shape, detail)

    def _write_metrics(self, report: Report) -> None:
        name, account = self.kit.party, self._account
        account.members[name].spent = report.spent
        account.notes = [
            f"These are the figures of site {name} alone, for the model of the whole federation."
        ]
        if (promise := self.config.privacy.promise()) and self.held_out.can_leave:
            account.notes.append(
                f"The server got them only with noise, at epsilon {promise.epsilon:g} per {promise.unit}."
            )
        final = {name: Final.of(report)}
        write_summary(self.folder.summary, self.config, account, final)
        gather(self.folder, self.config, self.cohort.shape)
        shutil.rmtree(self.folder.server)
