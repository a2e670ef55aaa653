"""A site: it follows the global model, trains when asked and releases what its guard allows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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
    Detail,
    Guard,
    LocalTraining,
    Plan,
    Predictions,
)
from ecgfed_core.data.assessment import predictions_of
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.messages import Hello, Instruction, Introduction, Report, Withheld
from ecgfed_core.federation.replica import Replica
from ecgfed_core.federation.site_state import SITE_STATE, SiteState
from ecgfed_core.learning.hardware import Hardware
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.soundness import has_diverged
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.weights import build_network, find_buffers, read_weights, write_weights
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
    # These have the last word on what leaves.
    vet_introduction: Callable[[Introduction], Introduction] = lambda introduction: introduction
    vet_report: Callable[[Instruction, Report], Report] = lambda instruction, report: report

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
            batch_size=config.train.batch_size,
            seed=derive_seed(config.seed, "privacy", self.name),
            records=cohort.records[rows],
            counts=config.task.counts(cohort.targets[rows], cohort.shape),
            example=cohort.shape.example,
        )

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
            device=self._hardware.device,
            precision=self._hardware.precision,
            simulated=self.config.dataset.is_simulated(),
        )
        return self._link.send(self.vet_introduction(introduction), number, SERVER)

    def follow(self, number: int, sealed: bytes) -> bytes:
        instruction = self._link.receive(sealed, Instruction, number, SERVER)
        with self._hardware.repeatable(derive_seed(self.config.seed, "torch", self.name, number)):
            report = self._report(number, instruction)
        return self._link.send(self.vet_report(instruction, report), number, SERVER)

    def _report(self, number: int, instruction: Instruction) -> Report:
        config, shape, (state, guard) = self.config, self.cohort.shape, self._load()
        spent = guard.spent()
        if state.class_counts is None or (spent and spent.steps < instruction.steps_spent):
            raise EcgfedError(
                f"{self.folder / SITE_STATE} is missing or older than the run. "
                "Restore the latest, or start anew."
            )
        network = build_network(config.model, shape).to(self._hardware.device)
        buffers = find_buffers(network)
        codec = self._link.codec.for_network(buffers)
        replica = self._catch_up(
            Replica(self.folder, len(buffers), config.aggregator, codec), number, instruction
        )
        write_weights(network, replica.weights)

        decision = config.task.decision(instruction.class_counts, instruction.tuned, shape)
        report: dict[str, Any] = {"skipped_steps": replica.skipped, "unscored": {}}
        self._score(report, "validation", network, decision, instruction.detail("validation"))
        if instruction.wants_snapshot:
            report["snapshot"] = self._link.seal_snapshot(replica.snapshot())
        if has_diverged(network, config.model, shape):
            report["diverged"] = True
        elif instruction.duty == "finish":
            TrainedModel(config, shape, network, *decision).save(self.folder / MODEL)
            self._score(report, "test", network, decision, "test").save(self.folder / PREDICTIONS)
        elif instruction.duty != "tune":
            train = self.holding.train if guard.releases_training_statistics else None
            checkup = Checkup(self.name, config, self.cohort, train, self.holding.validation, self._outputs)
            health = config.suspension.measure(checkup, network) if config.suspension.enabled else None
            if instruction.duty == "train":
                report |= self._update(network, replica.weights, codec, number, instruction, state, guard)
                if health and "update" in report:
                    health = config.suspension.measure_again(checkup, network, health)
            report["health"] = health
        return Report(**report, spent=guard.spent())

    def _catch_up(self, replica: Replica, number: int, instruction: Instruction) -> Replica:
        if instruction.snapshot:
            replica.restore(self._link.open_snapshot(instruction.snapshot))
        replica.catch_up(instruction.changes)
        if replica.round != number - 1:
            raise RefusedMessageError(
                f"it is for round {number}, and {self.name} is at round {replica.round + 1}"
            )
        return replica

    def _score(
        self, report: dict[str, Any], part: str, network: nn.Module, decision: Decision, detail: Detail
    ) -> Predictions:
        """Add a held-out set's statistics to the report, without the rows whose outputs are not finite."""
        rows, task = getattr(self.holding, part), self.config.task
        outputs = np.zeros((0, self.cohort.shape.outputs), np.float32)
        if len(rows):
            # Thresholds and the test in fp32, so that they are those of the saved model on any machine.
            autocast = self._hardware.autocast() if detail == "round" else None
            outputs = outputs_of(network, self._examples(rows), autocast).numpy()
        finite = np.isfinite(outputs).all(1)
        predictions = predictions_of(
            task, self.cohort, rows[finite], outputs[finite] + decision.offset, decision.thresholds
        )
        report[part] = task.statistics(predictions, self.cohort.shape, detail)
        report["unscored"] |= {} if finite.all() else {part: int((~finite).sum())}
        return predictions

    def _update(
        self,
        network: nn.Module,
        start: Floats,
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
            loss = self._train(network, number, instruction.class_counts, state.class_counts or [], guard)
            state.round, state.weights = number, read_weights(network)
            state.train_loss = loss if loss is not None and isfinite(loss) else None
            state.save(self.folder / SITE_STATE)
        update = state.weights - start
        if fault := self._fault_of(update, network, codec):
            return {"withheld": fault}
        return {"update": codec.encode(update, instruction.share), "train_loss": state.train_loss}

    def _train(
        self, network: nn.Module, number: int, counts: list[float], own_counts: list[float], guard: Guard
    ) -> float | None:
        config, device = self.config, self._hardware.device
        training = LocalTraining(
            network=network,
            examples=self._examples(self.holding.train),
            loss=config.loss.build_at_site(
                *(torch.tensor(own, device=device) for own in (counts, own_counts))
            ),
            autocast=self._hardware.autocast,
            rng=stream(config.seed, "batches", self.name, number),
        )
        regulariser = config.aggregator.regulariser
        return train_round(
            training, guard, config.train, number, config.rounds, self.on_progress, regulariser
        )

    def _fault_of(self, update: Floats, network: nn.Module, codec: Codec) -> Withheld | None:
        """From the local weights alone, so under DP this tells no more than the noised update would."""
        if not np.isfinite(update).all():
            return "update is not finite"
        if has_diverged(network, self.config.model, self.cohort.shape):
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
        examples = self._examples(rows)
        order = None if signals_from is None else examples.index(signals_from)
        outputs: Floats = outputs_of(network, examples, self._hardware.autocast(), order).numpy()
        return outputs

    def _examples(self, rows: Integers) -> Examples:
        return Examples(self.cohort, rows, self.config.model.inputs(), self._hardware.device)
