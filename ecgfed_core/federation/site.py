"""A site: it holds beats, follows the global model, trains when asked and releases what its guard allows."""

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
from ecgfed_core.contracts import SERVER, Codec, Guard, Lesson, Plan
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.data.split import Holding
from ecgfed_core.errors import EcgfedError, RefusedMessageError
from ecgfed_core.federation.health import Checkup
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.memory import MEMORY, Memory
from ecgfed_core.federation.messages import Hello, Instruction, Introduction, Report, Withheld
from ecgfed_core.federation.replica import Replica
from ecgfed_core.learning.hardware import Hardware
from ecgfed_core.learning.scoring import logits_of, prior_offset
from ecgfed_core.learning.soundness import has_diverged
from ecgfed_core.learning.trained import TrainedModel
from ecgfed_core.learning.training import train_round
from ecgfed_core.learning.weights import build_network, find_buffers, read_weights, write_weights
from ecgfed_core.predictions import PREDICTIONS, Predictions
from ecgfed_core.runfolder import MODEL
from ecgfed_core.seeds import derive_seed, stream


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
    # Has the last word on what leaves.
    vet: Callable[[Introduction | Report], Introduction | Report] = lambda reply: reply

    @cached_property
    def _link(self) -> Link:
        return Link(self.config.transport, self.run_id, self.name, self.keys, self.run_keys)

    @cached_property
    def _hardware(self) -> Hardware:
        return Hardware.choose(self.config)

    @property
    def _point_label(self) -> int | None:
        point = self.config.operating_point
        return self.cohort.shape.classes.index(point.label) if point else None

    def greet(self, number: int, sealed: bytes) -> bytes:
        self._link.receive(sealed, Hello, number, SERVER)
        memory, guard = self._recall()
        if memory.class_counts is None:
            memory.class_counts = guard.class_counts()
            memory.save(self.folder / MEMORY)
        size, unit = guard.size()
        introduction = Introduction(
            shape=self.cohort.shape,
            size=size,
            unit=unit,
            class_counts=memory.class_counts,
            device=self._hardware.device,
            precision=self._hardware.precision,
            simulated=self.config.dataset.is_simulated(),
        )
        return self._link.send(self.vet(introduction), number, SERVER)

    def follow(self, number: int, sealed: bytes) -> bytes:
        instruction = self._link.receive(sealed, Instruction, number, SERVER)
        with self._hardware.repeatable(derive_seed(self.config.seed, "torch", self.name, number)):
            report = self._report(number, instruction)
        vetted = self.vet(report)
        # What is kept back of a held-out set includes how much of it could not be scored.
        unscored = {
            part: count
            for part, count in report.unscored.items()
            if getattr(vetted, part) == getattr(report, part)
        }
        return self._link.send(vetted.model_copy(update={"unscored": unscored}), number, SERVER)

    def _report(self, number: int, instruction: Instruction) -> Report:
        memory, guard = self._recall()
        spent = guard.spent()
        if memory.class_counts is None or (spent and spent.steps < instruction.steps_spent):
            raise EcgfedError(
                f"{self.folder / MEMORY} is missing or older than the run. Restore the latest, or start anew."
            )
        network = build_network(self.config.model, self.cohort.shape).to(self._hardware.device)
        buffers = find_buffers(network)
        codec = self._link.codec.for_network(buffers)
        replica = Replica(self.folder, len(buffers), self.config.aggregator, codec)
        if instruction.snapshot:
            replica.restore(self._link.open_snapshot(instruction.snapshot))
        replica.catch_up(instruction.changes)
        if replica.round != number - 1:
            raise RefusedMessageError(
                f"it is for round {number}, and {self.name} is at round {replica.round + 1}"
            )
        write_weights(network, replica.weights)

        offset = prior_offset(instruction.class_counts, self.config.prior_correction, instruction.lifts)
        validation, lost = self._predict(network, offset, self.holding.validation, self._hardware.autocast())
        report: dict[str, Any] = {"validation": validation.tally_for_threshold(self._point_label)}
        report |= {"skipped_steps": replica.skipped, "unscored": {"validation": lost} if lost else {}}
        if instruction.wants_snapshot:
            report["snapshot"] = self._link.seal_snapshot(replica.snapshot())
        if has_diverged(network, self.config.model, self.cohort.shape):
            return Report(**report, diverged=True, spent=guard.spent())
        if instruction.task == "finish":
            TrainedModel(self.config, self.cohort.shape, network, offset).save(self.folder / MODEL)
            # In fp32, so that the figures are those of the saved model on any machine.
            test, lost = self._predict(network, offset, self.holding.test, None)
            report["unscored"] |= {"test": lost} if lost else {}
            test.save(self.folder / PREDICTIONS)
            return Report(**report, test=test.tally(), spent=guard.spent())

        checkup = Checkup(self.name, self.config, self.cohort, self.holding, guard, self._hardware)
        health = checkup.of_global_model(network)
        if instruction.task == "train":
            if memory.round != number and guard.exhausted():
                report["withheld"] = "privacy budget is spent"
            else:
                self._train(network, number, instruction, memory, guard)
                update = memory.weights - replica.weights
                if fault := self._fault_of(update, network, codec):
                    report["withheld"] = fault
                else:
                    report |= {
                        "update": codec.encode(update, instruction.share),
                        "train_loss": memory.train_loss,
                    }
                    health = health and checkup.after_training(health, network)
        return Report(**report, health=health, spent=guard.spent())

    def _fault_of(self, update: Floats, network: nn.Module, codec: Codec) -> Withheld | None:
        """From the local weights alone, so under DP this tells no more than the noised update would."""
        if not np.isfinite(update).all():
            return "update is not finite"
        if has_diverged(network, self.config.model, self.cohort.shape):
            return "local model's outputs overflow"
        return None if codec.can_encode(update) else "update is too large to encrypt"

    def _train(
        self, network: nn.Module, number: int, instruction: Instruction, memory: Memory, guard: Guard
    ) -> None:
        """Leave this round's local model in `network` and in `memory`, training only if it is not there."""
        if memory.round == number:
            write_weights(network, memory.weights)
            return
        counts = torch.tensor(instruction.class_counts, device=self._hardware.device)
        own_counts = torch.tensor(memory.class_counts, device=self._hardware.device)
        lesson = Lesson(
            network=network,
            examples=self._examples(self.holding.train),
            loss=self.config.loss.build_at_site(counts, own_counts),
            autocast=self._hardware.autocast,
            rng=stream(self.config.seed, "batches", self.name, number),
        )
        regulariser = self.config.aggregator.regulariser
        loss = train_round(lesson, guard, self.config.train, number, self.on_progress, regulariser)
        memory.round, memory.weights = number, read_weights(network)
        memory.train_loss = loss if loss is not None and isfinite(loss) else None
        memory.save(self.folder / MEMORY)

    def _recall(self) -> tuple[Memory, Guard]:
        path = self.folder / MEMORY
        if path.exists():
            memory = Memory.load(path)
        else:
            records = np.unique(self.cohort.records[self.holding.train])
            memory = Memory(self.cohort.fingerprint, [self.cohort.record_likenesses[row] for row in records])
        if memory.data != self.cohort.fingerprint:
            raise EcgfedError(
                f"The data of {self.name} changed since the run began. Restore it, or start anew."
            )
        plan = Plan(
            labels=self.cohort.labels[self.holding.train],
            patients=self.cohort.patients[self.holding.train],
            classes=len(self.cohort.shape.classes),
            rounds=self.config.rounds,
            epochs=self.config.train.epochs,
            batch_size=self.config.train.batch_size,
            seed=derive_seed(self.config.seed, "privacy", self.name),
            records=self.cohort.records[self.holding.train],
        )
        return memory, self.config.privacy.guard(plan, memory.ledger)

    def _predict(
        self, network: nn.Module, offset: Floats, rows: Integers, autocast: torch.autocast | None
    ) -> tuple[Predictions, int]:
        """Also gives the number of rows left out because their outputs are not finite."""
        logits = np.zeros((0, len(offset)), np.float32)
        if len(rows):
            logits = logits_of(network, self._examples(rows), autocast).numpy()
        finite = np.isfinite(logits).all(1)
        return Predictions.of(self.cohort, rows[finite], logits[finite] + offset), int((~finite).sum())

    def _examples(self, rows: Integers) -> Examples:
        return Examples(self.cohort, rows, self.config.model.inputs(), self._hardware.device)
