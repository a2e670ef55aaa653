"""A site: it follows the global model, trains when asked and releases what its guard allows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import (
    SERVER,
    Checkup,
    Codec,
    Decision,
    Guard,
    LocalTraining,
    Plan,
    Predictions,
    SharedNoise,
)
from ecgfed_core.data.assessment import predictions_of
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.adaptation import Adapter
from ecgfed_core.federation.drift import corrected
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Hello, Instruction, Introduction, Report, Withheld
from ecgfed_core.federation.replica import Replica
from ecgfed_core.federation.shared_noise import check_codec, term_of
from ecgfed_core.federation.site_state import SITE_STATE, SiteState
from ecgfed_core.learning.hardware import Hardware
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.site_inputs import SiteInputs
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.transfer import network_to_train
from ecgfed_core.learning.weights import find_buffers, find_moving, read_weights, trained_part, write_weights
from ecgfed_core.seeds import derive_seed, stream
from ecgfed_core.store.folder import MODEL, PREDICTIONS


@dataclass
class Site:
    """All that changes is in `folder`, so any process may answer a site's next message."""

    name: str
    config: RunConfig
    run_id: str
    folder: Path
    keys: Path
    cohort: Cohort
    holding: Holding
    on_progress: Callable[[float], None] = lambda fraction: None
    run_keys: Path | None = None
    # How many sites the run has. It sets this one's part of any shared noise, so the server has no say.
    sites: int = 1
    # These have the last word on what leaves. Predictions are by held-out set, and stay at the site.
    vet_introduction: Callable[[Introduction], Introduction] = lambda introduction: introduction
    vet_report: Callable[[Instruction, Report, Mapping[str, Predictions]], Report] = (
        lambda instruction, report, predictions: report
    )

    @cached_property
    def _link(self) -> Link:
        return Link(self.config.transport, self.run_id, self.name, self.keys, self.run_keys)

    @cached_property
    def _hardware(self) -> Hardware:
        return Hardware.choose(self.config)

    @cached_property
    def _plan(self) -> Plan:
        config, cohort, rows = self.config, self.cohort, self.holding.train
        return Plan(
            labels=cohort.targets[rows],
            patients=cohort.patients[rows],
            classes=len(config.task.count_names(cohort.shape)),
            rounds=config.rounds,
            epochs=config.train.epochs,
            batch_size=config.train.batch,
            seed=derive_seed(config.seed, "privacy", self.name),
            records=cohort.records[rows],
            counts=config.task.counts(cohort.targets[rows], cohort.shape),
            example=cohort.shape.example,
            most_counts=config.task.most_counts(cohort.shape),
            sites=self.sites,
        )

    @cached_property
    def _shared_noise(self) -> SharedNoise | None:
        return self.config.privacy.shared_noise(self.sites)

    @cached_property
    def _inputs(self) -> SiteInputs:
        return SiteInputs(self.config.model, self.cohort, self.holding, self._hardware.device)

    def greet(self, number: int, sealed: bytes) -> bytes:
        self._link.receive(sealed, Hello, number, SERVER)
        state, guard = self._load()
        if state.class_counts is None:
            state.class_counts = guard.class_counts()
            state.save(self.folder / SITE_STATE)
        size, unit = guard.size()
        introduction = Introduction(
            shape=self.cohort.shape,
            size=size,
            unit=unit,
            class_counts=state.class_counts,
            size_raised_by=guard.size_raised_by(),
            counts_noise=guard.counts_noise(),
            device=self._hardware.device,
            precision=self._hardware.precision,
            sites=self.sites,
            simulated=self.config.dataset.is_simulated(),
        )
        return self._link.send(self.vet_introduction(introduction), number, SERVER)

    def follow(self, number: int, sealed: bytes) -> bytes:
        instruction = self._link.receive(sealed, Instruction, number, SERVER)
        scored: dict[str, Predictions] = {}
        with self._hardware.repeatable(derive_seed(self.config.seed, "torch", self.name, number)):
            report = self._report(number, instruction, scored)
        return self._link.send(self.vet_report(instruction, report, scored), number, SERVER)

    def _report(self, number: int, instruction: Instruction, scored: dict[str, Predictions]) -> Report:
        config, shape, (state, guard) = self.config, self.cohort.shape, self._load()
        spent = guard.spent()
        if state.class_counts is None or (spent and spent.steps < instruction.steps_spent):
            raise EcgfedError(
                f"{self.folder / SITE_STATE} is missing or older than the run. "
                "Restore the latest, or start anew."
            )
        network = network_to_train(config, shape).to(self._hardware.device)
        moving = find_moving(network) | (state.holding is None)  # Format 1 sent frozen weights too.
        codec = self._link.codec.for_network(find_buffers(network)[moving])
        fewest = self._shared_noise.fewest_sites if self._shared_noise else 0
        replica = Replica(self.folder, moving, config.aggregator, codec, config.averaged_rounds, fewest)
        self._catch_up(replica, number, instruction)
        write_weights(network, replica.weights)
        self._inputs.measure_with(network)

        decision = config.task.decision(instruction.class_counts, instruction.tuned, shape)
        report: dict[str, Any] = {"skipped_steps": replica.skipped, "unscored": {}}
        scored["validation"] = self._score(report, "validation", network, decision, instruction)
        if instruction.wants_snapshot:
            report["snapshot"] = self._link.seal_snapshot(replica.snapshot())
        if self._inputs.has_diverged(network):
            report["diverged"] = True
        elif instruction.duty == "finish":
            TrainedModel(config, shape, network, *decision).save(self.folder / MODEL)
            scored["test"] = self._score(report, "test", network, decision, instruction)
            scored["test"].save(self.folder / PREDICTIONS)
            if self._adapts(guard) and not instruction.alone:
                training = partial(self._training, instruction=instruction, state=state, guard=guard)
                adapter = Adapter(config, self.cohort, self.holding, self.folder, training, self._predict)
                report["adaptation"] = adapter.adapt(network, guard, instruction)
        elif instruction.duty != "tune" and self.name != config.split.leave_out:
            train = self.holding.train if guard.releases_training_statistics else None
            checkup = Checkup(self.name, config, self.cohort, train, self.holding.validation, self._outputs)
            health = config.suspension.measure(checkup, network) if config.suspension.enabled else None
            if instruction.duty == "train" and self._shared_noise:
                report |= self._term(network, replica, codec, number, instruction, state, guard)
            elif instruction.duty == "train":
                report |= self._update(network, replica, codec, number, instruction, state, guard)
                if health and "update" in report:
                    health = config.suspension.measure_again(checkup, network, health)
            report["health"] = health
        return Report(**report, spent=guard.spent())

    def _adapts(self, guard: Guard) -> bool:
        config = self.config
        is_private = config.privacy.promise() or not guard.releases_training_statistics
        return bool(config.adapt and config.rounds and not is_private)

    def _catch_up(self, replica: Replica, number: int, instruction: Instruction) -> None:
        if instruction.snapshot:
            replica.restore(self._link.open_snapshot(instruction.snapshot))
        replica.catch_up(instruction.changes)
        if replica.round != number - 1:
            raise RefusedMessageError(
                f"it is for round {number}, and {self.name} is at round {replica.round + 1}"
            )

    def _score(
        self,
        report: dict[str, Any],
        part: str,
        network: nn.Module,
        decision: Decision,
        instruction: Instruction,
    ) -> Predictions:
        """Add a held-out set's statistics to the report, without the rows whose outputs are not finite."""
        rows, task, detail = getattr(self.holding, part), self.config.task, instruction.detail(part)
        if detail == "tuning":
            rows = self.holding.tuning(self.config.split)
        # Thresholds and the test in fp32, so that they are those of the saved model on any machine.
        predictions, lost = self._predict(network, rows, decision, in_fp32=detail != "round")
        report[part] = task.statistics(predictions, self.cohort.shape, detail)
        report["unscored"] |= {part: lost} if lost else {}
        return predictions

    def _predict(
        self, network: nn.Module, rows: Integers, decision: Decision, in_fp32: bool = True
    ) -> tuple[Predictions, int]:
        """With the number of rows that are left out, since their outputs are not finite."""
        outputs = np.zeros((0, self.cohort.shape.outputs), np.float32)
        if len(rows):
            autocast = None if in_fp32 else self._hardware.autocast()
            outputs = outputs_of(trained_part(network), self._inputs.examples(rows), autocast).numpy()
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = outputs + decision.offset
        # After the offset, or one of the server's choosing could make a single patient's row fail.
        finite = np.isfinite(outputs).all(1)
        predictions = predictions_of(self.config.task, self.cohort, rows[finite], outputs[finite], decision)
        return predictions, int((~finite).sum())

    def _update(
        self,
        network: nn.Module,
        replica: Replica,
        codec: Codec,
        number: int,
        instruction: Instruction,
        state: SiteState,
        guard: Guard,
    ) -> dict[str, Any]:
        """Leave this round's local model in `network`, training only if it is not in `state` already."""
        if state.round == number:
            write_weights(network, state.weights)
        elif guard.exhausted():
            return {"withheld": "privacy budget is spent"}
        else:
            config, training = self.config, self._training(network, number, instruction, state, guard)
            regulariser, drift = corrected(config, network, replica.weights, state, number)
            loss = train_round(
                training, guard, config.train, number, config.rounds, self.on_progress, regulariser
            )
            state.round, state.weights, state.drift = number, read_weights(network), drift
            state.train_loss = loss if loss is not None and isfinite(loss) else None
            state.save(self.folder / SITE_STATE)
        update = (state.weights - replica.weights)[replica.moving]
        if fault := self._fault_of(update, network, codec):
            return {"withheld": fault}
        return {"update": codec.encode(update, instruction.share), "train_loss": state.train_loss}

    def _term(
        self,
        network: nn.Module,
        replica: Replica,
        codec: Codec,
        number: int,
        instruction: Instruction,
        state: SiteState,
        guard: Guard,
    ) -> dict[str, Any]:
        """Under shared noise. There is no local model, so nothing but the encrypted term can tell of it."""
        if not self._link.hides_updates:
            raise EcgfedError("Shared noise needs a transport that hides updates from the server.")
        check_codec(codec, len(replica.weights[replica.moving]), guard, self.sites)
        if state.round != number:
            if guard.exhausted():
                return {"withheld": "privacy budget is spent"}
            training = self._training(network, number, instruction, state, guard)
            state.round, state.weights = number, term_of(network, guard, training)[replica.moving]
            state.save(self.folder / SITE_STATE)
        return {"update": codec.encode(state.weights, 1 / self.sites)}

    def _training(
        self, network: nn.Module, number: int, instruction: Instruction, state: SiteState, guard: Guard
    ) -> LocalTraining:
        own_counts = [max(count, guard.counts_noise()) for count in state.class_counts or []]
        counts = (instruction.class_counts, own_counts)
        return LocalTraining(
            network=trained_part(network),
            examples=self._inputs.examples(self.holding.train),
            loss=self.config.loss.build_at_site(
                *(torch.tensor(own, device=self._hardware.device) for own in counts)
            ),
            autocast=self._hardware.autocast,
            rng=stream(self.config.seed, "batches", self.name, number),
        )

    def _fault_of(self, update: Floats, network: nn.Module, codec: Codec) -> Withheld | None:
        """From the local weights alone, so under DP this tells no more than the noised update would."""
        if not np.isfinite(update).all():
            return "update is not finite"
        if self._inputs.has_diverged(network):
            return "local model's outputs overflow"
        return None if codec.can_encode(update) else "update is too large to encrypt"

    def _load(self) -> tuple[SiteState, Guard]:
        path, cohort = self.folder / SITE_STATE, self.cohort
        holding = self.holding.digest(cohort, self.config.split)
        if path.exists():
            state = SiteState.load(path)
        else:
            records = np.unique(cohort.records[self.holding.train])
            state = SiteState(cohort.fingerprint, [cohort.record_signatures[row] for row in records], holding)
        if state.data != cohort.fingerprint:
            raise EcgfedError(
                f"The data of {self.name} changed since the run began. Restore it, or start anew."
            )
        guard = self.config.privacy.guard(self._plan, state.guard)
        if not (state.holding == holding if state.holding else self._counts_as_before(state, guard)):
            raise EcgfedError(
                f"This version of ecgfed finds other examples at {self.name} than the one that began the "
                "run, so test data could get into training. Finish with that version, or start anew."
            )
        return state, guard

    def _counts_as_before(self, state: SiteState, guard: Guard) -> bool:
        """All that format 1 can show. A patient who is kept whole may gain or lose a few examples."""
        if state.class_counts is None or not guard.releases_training_statistics:
            return True
        moved = np.abs(np.subtract(guard.class_counts(), state.class_counts)).sum()
        return bool(moved <= (0.02 * sum(state.class_counts) if self.config.split.by == "patient" else 0))

    def _outputs(self, network: nn.Module, rows: Integers, signals_from: Integers | None) -> Floats:
        examples = self._inputs.examples(rows)
        order = None if signals_from is None else examples.index(signals_from)
        outputs: Floats = outputs_of(
            trained_part(network), examples, self._hardware.autocast(), order
        ).numpy()
        return outputs
