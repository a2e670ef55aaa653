"""A deployed site: it answers the server's messages on its own terms."""

import re
import shutil
import tempfile
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Error, Message

from ecgfed_core import (
    Catalog,
    EcgfedError,
    RefusedMessageError,
    Result,
    RunConfig,
    RunFolder,
    find_moving,
    from_records,
    network_to_train,
    pack,
    to_records,
    unpack,
    write_file,
)
from ecgfed_core.contracts import PLAINTEXT_UPDATES, SERVER, Job, Options, Promise
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.admission import admit, admit_model, other_versions, refuse_for
from ecgfed_plugins.commands.deploy.disclosure import add_bytes_sent, describe_noise, describe_run
from ecgfed_plugins.commands.deploy.ledger import LEDGER, Ledger, People, Purpose
from ecgfed_plugins.commands.deploy.log import LOG, Log
from ecgfed_plugins.commands.deploy.networks import ApprovedNetworks
from ecgfed_plugins.commands.deploy.outside_model import OutsideScoring
from ecgfed_plugins.commands.deploy.own_data import OwnData
from ecgfed_plugins.commands.deploy.policy import POLICY, Policy
from ecgfed_plugins.commands.deploy.protocol import Consent, Invitation, RefusalError
from ecgfed_plugins.commands.deploy.site_cohort import cohort_for, without_contradictions
from ecgfed_plugins.commands.deploy.site_run import SiteRun
from ecgfed_plugins.commands.deploy.suitability import Demands, Suitability
from ecgfed_plugins.commands.deploy.survey import Survey
from ecgfed_plugins.commands.deploy.surveyor import Surveyor
from ecgfed_plugins.shared.keys.kit import Kit
from ecgfed_plugins.shared.keys.roster import read_document

RUNS, INVITATION = "runs", "invitation.safetensors"
FAILED = "it failed, and its own log says why."
STOPPED = "it has stopped until its own operator acts, and its own log says why."
QUESTIONS = {protocol.SURVEY: "survey", protocol.DRY_RUN: "dry run", protocol.EVALUATE: "evaluation"}


class Hospital:
    def __init__(self, kit: Kit, data: str, overrides: Mapping[str, Any], catalog: Catalog, log: Log) -> None:
        self._kit, self._catalog, self._log = kit, catalog, log
        self._runs, self._ledger_path = kit.folder / RUNS, kit.folder / LEDGER
        self._policy = policy = read_document(Policy, kit.folder / POLICY)
        policy.check_installed(catalog, kit.folder / POLICY)
        self._networks = ApprovedNetworks.load(policy.networks, kit.folder, catalog)
        self._ledger = Ledger.load(self._ledger_path) if self._ledger_path.exists() else Ledger()
        for folder in map(RunFolder, self._runs.glob("*")):
            if folder.config.exists() and not self._ledger.holds(folder.run_id):
                raise EcgfedError(
                    f"{self._ledger_path} is missing, or older than {folder.path}. Restore its latest copy."
                )
        self._data = OwnData.check(data, overrides, policy, catalog, log)
        log.note(
            f"The federation is {', '.join(kit.roster.sites)}, with fingerprint {kit.roster.fingerprint}."
        )
        log.note(f"The policy insists on {', '.join(policy.insist_on) or 'nothing'}.")
        if policy.shared_noise:
            log.note("Private runs may share their noise, and so trust the other sites to add their part.")
        if policy.networks:
            log.note(f"Runs may use the approved networks {', '.join(policy.networks)}.")
        log.note(self._ledger.describe(policy.budget))
        self._link = lru_cache(1)(kit.link)
        self._site_run: SiteRun | None = None
        self.finished: Result | None = None
        self._more_follow = False
        # Why the data cannot serve a private run. Only a restart clears it, so no server can probe.
        self.stopped: str | None = None
        # Those of the first private invitation. They too last until a restart, since invitations are free.
        self._demands_met: Demands | None = None
        # What the server's last dry run showed to be wrong here.
        self.dry_run_fault: str | None = None

    def answer(self, run_id: str, message: Message) -> Message:
        """Whatever goes wrong, only a refusal's words or a fixed phrase go back."""
        try:
            reply = self._answer(run_id, message)
            self._count(run_id, message.metadata.message_type, len(from_records(reply)))
            return reply
        except RefusalError as refusal:
            self._log.note(f"Refused run {run_id}, and told the server: {refusal}")
            reason = str(refusal)
        except RefusedMessageError as error:
            self._log.note(f"Refused a message of run {run_id}: {error}.")
            reason = "it refused the message. Check that it has the server's federation.toml."
        except Exception as error:
            self._log.note(f"Failed in run {run_id}: {str(error) or type(error).__name__}")
            if not isinstance(error, EcgfedError):
                self._log.record(traceback.format_exc())
            reason = FAILED
        return Message(Error(0, reason), reply_to=message)

    def is_done(self, stay: bool) -> bool:
        """Whether to hang up. A site that has stopped ends with the reason."""
        if self.stopped:
            raise EcgfedError(self.stopped)
        return bool(self.finished and not (stay or self._more_follow))

    def _answer(self, run_id: str, message: Message) -> Message:
        if not re.fullmatch("[0-9a-f]{16}", run_id):
            raise RefusedMessageError("it is not from an ecgfed server")
        if (kind := message.metadata.message_type) in ("query", "train"):
            return self._take_part(self._resume(run_id), message)

        link, sealed = self._link(run_id), from_records(message)
        reply: Options = Consent()
        match kind:
            case protocol.INVITE:
                reply = self._consider(run_id, link.receive(sealed, Invitation, 0, SERVER))
            case protocol.MAKE_KEYS:
                reply = self._make_keys(
                    self._resume(run_id), link.receive(sealed, protocol.KeyOrder, 0, SERVER)
                )
            case protocol.TAKE_KEYS:
                self._take_keys(self._resume(run_id), link.receive(sealed, protocol.KeyDelivery, 0, SERVER))
            case protocol.LEAVE:
                link.receive(sealed, protocol.Farewell, 0, SERVER)
                self._leave(self._resume(run_id))
            case protocol.SURVEY:
                reply = self._survey(run_id, link.receive(sealed, protocol.SurveyRequest, 0, SERVER))
            case protocol.DRY_RUN:
                self.dry_run_fault = f"The server's run was refused. {self._kit.folder / LOG} says why."
                reply = self._dry_run(run_id, link.receive(sealed, protocol.DryRun, 0, SERVER))
            case protocol.EVALUATE:
                reply = self._evaluate(run_id, link.receive(sealed, protocol.OutsideModel, 0, SERVER))
            case _:
                raise RefusedMessageError("it is of no known kind")
        return Message(to_records(link.send(reply, 0, SERVER)), reply_to=message)

    def _count(self, run_id: str, kind: str, size: int) -> None:
        if kind in QUESTIONS:
            self._log.note(f"Answered {QUESTIONS[kind]} {run_id}: {size:,} bytes left this site.")
            return
        total = add_bytes_sent(self._runs / run_id, size)
        if kind == protocol.LEAVE and self._site_run:
            what = describe_run(self._site_run.config, self._site_run.weights)
            self._log.note(f"In run {run_id}, {total:,} bytes left this site in all. {what}")
        else:  # A run may never reach its end.
            self._log.record(f"In run {run_id}, {total:,} bytes have left this site so far.")

    def _check_is_new(self, run_id: str) -> None:
        if self.stopped:
            raise RefusalError(STOPPED)
        if self._ledger.holds(run_id):
            raise RefusalError("it has already begun a run of this id. Start a new run.")

    def _survey(self, run_id: str, request: protocol.SurveyRequest) -> Survey:
        refuse_for([STOPPED] if self.stopped else self._policy.objections_to_survey())
        surveyor = Surveyor(self._policy, self._data, self._kit.folder)
        if cost := surveyor.cost:
            if not request.fresh and (stored := surveyor.stored()):
                self._log.note(f"The survey of {stored.date} is sent again, which costs nothing.")
                return stored
            self._with_room_for(cost, "survey")
        with self._stopping_if(bool(cost)):
            contents = surveyor.contents()
        if not cost and (stored := surveyor.stored(contents)):
            return stored
        self._charge(run_id, cost, "survey")
        survey = surveyor.draw(contents)
        surveyor.store(survey, contents)
        self._log.note(f"The survey is told this, {describe_noise(cost)}: {survey.in_words()}")
        return survey

    def _dry_run(self, run_id: str, request: protocol.DryRun) -> Consent:
        """Judges the run as an invitation would, and keeps nothing."""
        invitation, notes = request.invitation, list[str]()
        if request.fingerprint != self._kit.roster.fingerprint:
            notes.append("its federation.toml differs from the server's. Give every party the same.")
            self._log.note(f"Of this site, the server is told that {notes[0]}")
        self._check_is_new(run_id)
        refuse_for(other_versions(invitation))
        asked = self._admit(invitation)
        self._with_room_for(asked.privacy.promise())
        self._check_asks_nothing_new(asked, remember=False)
        if not asked.privacy.promise():
            site_run = self._open_data(run_id, invitation, asked)
            self._log.note(f"Dry run: this site would take part. {describe_run(asked, site_run.weights)}")
            self.dry_run_fault = None
            small = [f"its {role} counts would stay there, being too few." for role in site_run.too_small]
            return Consent(notes=[*notes, *site_run.notes, *small])
        # No examples are made, since the time that takes would tell the server that the data suits.
        try:
            self._check_suits(asked)
            self.dry_run_fault = None
        except Exception as error:
            self.dry_run_fault = f"The server's run would stop this site. {error}"
        verdict = self.dry_run_fault or "The data suits the server's run."
        self._log.note(f"Dry run, and the server is not told this: {verdict}")
        return Consent(notes=[*notes, "in a private run, only its own log says whether its data suits."])

    def _evaluate(self, run_id: str, request: protocol.OutsideModel) -> protocol.Evaluation:
        self._check_is_new(run_id)
        refuse_for(other_versions(request.invitation))
        asked = admit_model(request.invitation, self._policy, self._networks, self._catalog)
        scoring = OutsideScoring(self._kit.folder, asked, request, self._data, self._policy.fewest_patients)
        if cost := asked.privacy.promise():
            if stored := scoring.stored():
                self._log.note("This model's noised sum is sent again, which costs nothing.")
                return stored
            self._with_room_for(cost, "evaluation")
            self._check_asks_nothing_new(asked)
        model = scoring.model()
        with self._stopping_if(bool(cost)):
            suitability = self._check_suits(asked)
            cohort = cohort_for(suitability.config, self._policy.fields, self._log, begun=False)
            predictions = scoring.predictions(model, cohort, self._log)
        self._charge(run_id, cost, "evaluation")
        self._log.note(f"Evaluation {run_id} scores the model {asked.model.name}, {describe_noise(cost)}.")
        return scoring.release(predictions, list(suitability.notes()), self._log)

    def _charge(self, run_id: str, cost: Promise | None, purpose: Purpose) -> None:
        self._check_is_new(run_id)
        self._commit(self._with_room_for(cost, purpose).charged(run_id, cost, {}, purpose))
        self._log.note(f"The {purpose} is in the ledger. {self._ledger.describe(self._policy.budget)}")

    def _consider(self, run_id: str, invitation: Invitation) -> Consent:
        self._check_is_new(run_id)
        refuse_for(other_versions(invitation))
        self._site_run = None
        site_run = self._open(run_id, invitation)
        for earlier in self._runs.glob(f"*/{INVITATION}"):
            if not self._ledger.holds(earlier.parent.name) and not RunFolder(earlier.parent).config.exists():
                shutil.rmtree(earlier.parent)
        write_file(site_run.folder.path / INVITATION, pack(invitation))
        self._site_run = site_run
        held = ", ".join(f"{count} for {role}" for role, count in site_run.patients.items())
        self._log.note(f"Accepted run {run_id} with {', '.join(invitation.sites)}. Patients: {held}.")
        self._log.note(describe_run(site_run.config, site_run.weights))
        for role in site_run.too_small:
            self._log.note(
                f"The {role} counts stay here: they are of under {site_run.fewest_patients} patients."
            )
        notes = list(site_run.notes)
        if site_run.config.privacy.promise():
            for note in notes:
                self._log.note(f"Of this site, the server is not told that {note}")
            notes = []
        if self._ledger.runs:
            notes.append("it keeps the held-out patients of its earlier runs.")
        return Consent(notes=notes)

    def _resume(self, run_id: str) -> SiteRun:
        """After a restart, the run is judged again, by the policy and the data as they are now."""
        if self._site_run is None or self._site_run.run_id != run_id:
            if not (path := self._runs / run_id / INVITATION).exists():
                raise RefusalError("it has not accepted this run, or has lost its folder. Start a new run.")
            self._site_run = None
            self._site_run = self._open(run_id, unpack(path.read_bytes(), Invitation))
        return self._site_run

    def _open(self, run_id: str, invitation: Invitation) -> SiteRun:
        """What needs no data is judged first. In a private run, only that is explained to the server."""
        asked, begun = self._admit(invitation), self._ledger.holds(run_id)
        if not begun:
            self._with_room_for(asked.privacy.promise())
            self._check_asks_nothing_new(asked)
        with self._stopping_if(not begun and bool(asked.privacy.promise())):
            return self._open_data(run_id, invitation, asked)

    def _admit(self, invitation: Invitation) -> RunConfig:
        asked = admit(invitation, self._policy, self._networks, self._catalog)
        # Their number sets this site's part of any shared noise.
        if invitation.sites.count(self._kit.party) != 1 or len(set(invitation.sites)) < len(invitation.sites):
            raise RefusalError("the invitation must name it, and no site twice.")
        if asked.rules_out(PLAINTEXT_UPDATES):
            self._check_known(invitation.sites, self._kit.roster.sites)
        refuse_for(self._data.hardware_objections(asked))
        return asked

    @contextmanager
    def _stopping_if(self, private: bool) -> Iterator[None]:
        """Around work whose failure would tell of the patients."""
        try:
            yield
        except Exception as error:
            if not private:
                raise
            if not isinstance(error, EcgfedError):
                self._log.record(traceback.format_exc())
            self.stopped = str(error) or type(error).__name__
            self._log.note(f"Stopped, and the server is not told why. {self.stopped}")
            raise RefusalError(STOPPED) from None

    def _check_asks_nothing_new(self, asked: RunConfig, remember: bool = True) -> None:
        if not asked.privacy.promise() or self._data.labels.waives("*"):
            return
        demands = Demands.of(asked)
        if remember:
            self._demands_met = self._demands_met or demands
        if not demands.follow_from(self._demands_met or demands):
            raise RefusalError(
                "it has already answered a private invitation, and this one has another task, drops a class, "
                "or adds a lead or field. Ask its operator to start it again."
            )

    def _with_room_for(self, cost: Promise | None, purpose: Purpose = "run") -> Ledger:
        """Only a run may end an unfinished one to get its budget."""
        budget = self._policy.budget
        ledger = self._ledger.making_room(cost, budget) if purpose == "run" else self._ledger
        refuse_for(ledger.shortfall(cost, budget, purpose))
        return ledger

    def _check_suits(self, asked: RunConfig, begun: bool = False) -> Suitability:
        config, fewest = self._data.applied_to(asked), self._policy.fewest_patients
        contents = self._data.contents(config.dataset)
        suitability = Suitability(asked.shape, config, contents, self._data.labels, fewest)
        # Once a run has begun, its split says whether the data is still the same.
        if not begun and (mismatches := list(suitability.mismatches())):
            advice = " ".join(mismatch.logged for mismatch in mismatches)
            if asked.privacy.promise():
                raise EcgfedError(advice)
            self._log.note(advice)
            refuse_for(mismatch.told for mismatch in mismatches)
        return suitability

    def _open_data(self, run_id: str, invitation: Invitation, asked: RunConfig) -> SiteRun:
        policy, kit, private = self._policy, self._kit, bool(asked.privacy.promise())
        suitability = self._check_suits(asked, begun := self._ledger.holds(run_id))
        config, contents = suitability.config, suitability.contents
        cohort = cohort_for(config, policy.fields, self._log, begun)
        for line in suitability.advice(cohort):
            self._log.note(line)
        people = People(cohort, contents.signatures(cohort.record_names))
        holding = self._ledger.split(
            people, config, invitation.sites.index(kit.party), policy.fewest_patients
        )
        if private:
            cohort, holding = without_contradictions(cohort, holding, self._log)
        if not self._ledger.began_with(run_id, roles := people.roles(holding)):
            raise EcgfedError(
                "The data or its options changed since the run began. Restore them, and restart."
            )
        site_run = SiteRun(
            kit,
            RunFolder(self._runs / run_id),
            config,
            cohort,
            holding,
            roles,
            invitation.sites,
            policy.fewest_patients,
            weights=int(find_moving(network_to_train(config, cohort.shape)).sum()),
            waived=None if private else len(suitability.outside),
            notes=list(suitability.notes()),
            note=self._log.note,
        )
        # Noise protects a few as well as many, and a refusal would give their number away.
        if not private and site_run.patients["train"] < policy.fewest_patients:
            raise RefusalError(f"it has under {policy.fewest_patients} patients to train this run on.")
        return site_run

    def _take_part(self, site_run: SiteRun, message: Message) -> Message:
        charged = self._ledger.holds(site_run.run_id)
        if self._ledger.is_settled(site_run.run_id):
            raise RefusalError("it has settled this run's budget, which ends the run. Start a new run.")
        lost = self._ledger.reported(site_run.run_id) - site_run.held_out.released().keys()
        # To begin again, or to draw a sum again, would be a second run for the price of one.
        if lost or (charged and not site_run.has_begun):
            raise RefusalError("it has lost its state of this run. Restore it there, or start a new run.")
        ledger = self._ledger
        if not charged:
            promise = site_run.config.privacy.promise()
            ledger = self._with_room_for(promise).charged(site_run.run_id, promise, site_run.roles)
        if 0 < (number := int(message.metadata.group_id)) <= site_run.config.rounds:
            self._log.note(f"Round {number} of {site_run.config.rounds}.")
        try:
            reply = site_run.answer(message)
        finally:  # Even a failure can tell something of what was computed before it.
            if site_run.has_begun:
                reported = site_run.held_out.released()
                self._commit(ledger.releasing(site_run.run_id, site_run.cost(), reported))
        if not charged:
            self._log.note(
                f"Run {site_run.run_id} is in the ledger. {self._ledger.describe(self._policy.budget)}"
            )
        if not site_run.folder.config.exists():
            site_run.write_folder()
        return reply

    def _commit(self, ledger: Ledger) -> None:
        if ledger.charges != self._ledger.charges:
            ledger.save(self._ledger_path)
            settled = [run for run in self._ledger.unsettled if ledger.is_settled(run)]
            self._ledger = ledger
            for run in settled:
                self._log.note(
                    f"Run {run} is settled, and cannot go on. {ledger.describe(self._policy.budget)}"
                )

    def _check_known(self, sites: list[str], known: Collection[str]) -> None:
        if strangers := [site for site in sites if site not in known]:
            raise RefusalError(
                f"it shares no key with {', '.join(strangers)}, not being in the run or its federation.toml."
            )

    def _make_keys(self, site_run: SiteRun, order: protocol.KeyOrder) -> protocol.KeyBundles:
        self._check_known(order.sites, site_run.sites)
        self._log.note(f"Making the run's secret key, for {', '.join(order.sites)}.")
        link = self._link(site_run.run_id)
        with tempfile.TemporaryDirectory(dir=site_run.folder.path) as scratch:
            folders = {party: Path(scratch, party) for party in (SERVER, *order.sites)}
            if site_run.config.rules_out(PLAINTEXT_UPDATES):
                site_run.config.transport[0].provision(folders)
            files = {party: protocol.Files.read(folder) for party, folder in folders.items()}
        return protocol.KeyBundles(sealed={party: link.send(own, 0, party) for party, own in files.items()})

    def _take_keys(self, site_run: SiteRun, delivery: protocol.KeyDelivery) -> None:
        if site_run.has_begun:
            raise RefusalError("it takes no new key once a run has begun.")
        # The server is no site, so a key of its making is refused.
        self._check_known([delivery.maker], self._kit.roster.sites.keys() & site_run.sites)
        files = self._link(site_run.run_id).receive(delivery.sealed, protocol.Files, 0, delivery.maker)
        files.write(site_run.run_keys)
        self._log.note(f"Took the run's secret key from {delivery.maker}.")

    def _leave(self, site_run: SiteRun) -> None:
        if site_run.folder.metrics.exists():
            self._commit(self._ledger.settling([site_run.run_id]))
            self._catalog.run_finished(Job(site_run.config, site_run.folder, self._log))
            self._log.note(f"Run {site_run.run_id} is finished: {site_run.folder.path}")
            is_part = self._more_follow and site_run.config.split.leave_out
            self._more_follow = site_run.config.external_test
            if self._more_follow:
                self._log.note("Staying for the external test, which is one more run for each site.")
            if not is_part:
                self.finished = Result(site_run.folder.path, site_run.config, site_run.folder.read_metrics())
