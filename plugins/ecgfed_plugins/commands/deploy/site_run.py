"""A site's part in one run: its run folder, and what it lets out."""

import shutil
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp

from ecgfed_core import (
    HOLDING,
    SITE_STATE,
    Checkpoint,
    Cohort,
    EcgfedError,
    Final,
    Holding,
    Introduction,
    Member,
    Observer,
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
    load_cohort,
    save_arrays,
    write_csv,
    write_file,
    write_summary,
)
from ecgfed_core.contracts import Promise
from ecgfed_plugins.commands.deploy.ledger import Role
from ecgfed_plugins.shared.keys.kit import KEYS, Kit
from ecgfed_plugins.shared.scores.tally import Tally

ACCOUNT = "account.json"


def cohort_for(config: RunConfig, observer: Observer, begun: bool) -> Cohort:
    """In a private run, a site with no usable record takes part as one with a single patient would."""
    try:
        return load_cohort(config, observer, trained=begun)
    except EcgfedError as error:
        if not config.privacy.promise() or "gave no beats" not in str(error):
            raise
        observer.note(f"{error} This site will send only noise.")
    shape, none = config.shape, np.zeros(0, np.int64)
    beats, features = np.zeros((0, len(shape.leads), shape.samples), np.float32), np.zeros((0, 2), np.float32)
    missed = np.zeros((0, len(shape.classes)), np.int64)
    return Cohort(
        Path(),
        shape,
        "",
        [],
        [],
        [],
        [],
        [],
        beats,
        missed,
        beats,
        features,
        features,
        features,
        none,
        none,
        none,
    )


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

    def __post_init__(self) -> None:
        self.run_id, self.home = self.folder.path.name, self.folder.sites / self.kit.party
        self.run_keys, path = self.home / KEYS, self.home / ACCOUNT
        self._labelled = self.holding.labelled(self.cohort)
        # What the server keeps of every site, this site keeps of itself.
        self._account = (
            Checkpoint.load(path) if path.exists() else Checkpoint(weights=self.weights, members={})
        )

    @property
    def has_begun(self) -> bool:
        """Whether it has computed anything for release."""
        return (self.home / SITE_STATE).exists()

    def cost(self) -> Promise | None:
        """Of what it has computed for release so far."""
        privacy = self.config.privacy
        return privacy.cost(SiteState.load(self.home / SITE_STATE).ledger) if privacy.promise() else None

    @cached_property
    def patients(self) -> dict[str, int]:
        real = {role: rows[self.cohort.labels[rows] >= 0] for role, rows in vars(self.holding).items()}
        return {role: len(np.unique(self.cohort.patients[rows])) for role, rows in real.items()}

    @property
    def too_small(self) -> list[str]:
        """The held-out sets that the run asks for or the site has, and that must not be reported on."""
        return [
            role
            for role in ("validation", "test")
            if (self.patients[role] or getattr(self.config.split, role))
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
        site = Site(
            self.kit.party,
            self.config,
            self.run_id,
            self.home,
            self.kit.keys,
            self.cohort,
            self._labelled,
            run_keys=self.run_keys,
            vet=self._vet,
        )
        return client_app(site)

    def _vet(self, reply: Introduction | Report) -> Introduction | Report:
        if isinstance(reply, Introduction):
            self._account.members[self.kit.party] = Member(introduction=reply)
            return reply.model_copy(update={"withholds": self.too_small, "waived": self.waived})
        if reply.test:
            self._write_metrics(reply, reply.test)
        nothing = Tally(confusion=np.zeros_like(reply.validation.confusion).tolist())
        kept_back: dict[str, Tally | None] = {
            role: nothing for role in self.too_small if getattr(reply, role)
        }
        if "validation" in kept_back:
            kept_back["health"] = None
        return reply.model_copy(update=kept_back)

    def _write_metrics(self, report: Report, test: Tally) -> None:
        name, account = self.kit.party, self._account
        account.members[name].spent = report.spent
        account.doubts = [
            f"These are the figures of site {name} alone, for the model of the whole federation."
        ]
        final = {name: Final(validation=report.validation, test=test)}
        write_summary(self.folder.summary, self.config, account, final)
        gather(self.folder, self.cohort.shape)
        shutil.rmtree(self.folder.server)
