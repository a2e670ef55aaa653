"""A trained model on disk: named weights, and what it takes and gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Calibration, Decision, Shape
from ecgfed_core.data.assessment import predictions_of
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.recording import Floats, Integers
from ecgfed_core.errors import EcgfedError
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.soundness import WAY_OUT, NotFiniteError, has_diverged
from ecgfed_core.learning.weights import build_network
from ecgfed_core.storage import load_arrays, save_arrays

SAMPLES_IN_MEMORY = 2**21


@dataclass(frozen=True)
class TrainedModel:
    config: RunConfig
    shape: Shape
    network: nn.Module
    offset: Floats
    thresholds: Floats
    calibration: Calibration | None = None

    @property
    def decision(self) -> Decision:
        return Decision(self.offset, self.thresholds, self.calibration)

    def logits(self, examples: Examples) -> Tensor:
        """Uncalibrated. Raises `NotFiniteError` rather than give NaN, which could pass for an answer."""
        if not len(examples):
            return torch.zeros(0, len(self.offset))
        logits = outputs_of(self.network, examples) + torch.from_numpy(self.offset)
        if lost := int((~logits.isfinite().all(1)).sum()):
            raise NotFiniteError(
                f"The model's outputs are not finite for {lost} of {len(logits)} examples. "
                "Check the data's units, or train the model again with a lower train.learning_rate."
            )
        return logits

    def probabilities(self, examples: Examples) -> Tensor:
        """Of each example by itself. Where the task predicts numbers, it gives those."""
        return self.values(self.logits(examples))

    def calibrated(self, outputs: Tensor) -> Tensor:
        """As `Calibration.of`, from logits or thresholds. A record's examples must be pooled first."""
        if not self.calibration:
            return outputs
        scale, shift, knee = (torch.tensor(own, dtype=outputs.dtype) for own in self.calibration[:3])
        outputs = outputs - outputs.amax(-1, keepdim=True) if self.calibration.from_top else outputs
        return (outputs / knee).asinh() * knee * scale + shift

    def values(self, outputs: Tensor) -> Tensor:
        """As users read them: `calibrated`, and then turned into probabilities or numbers."""
        return self.config.task.values(self.calibrated(outputs))

    def predictions(self, cohort: Cohort, rows: Integers) -> Predictions:
        parts = np.array_split(rows, max(1, len(rows) * cohort.shape.samples // SAMPLES_IN_MEMORY))
        outputs = [self.logits(Examples(cohort, part, self.config.model.inputs())).numpy() for part in parts]
        return predictions_of(self.config.task, cohort, rows, np.concatenate(outputs), self.decision)

    def save(self, path: Path) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        decision: dict[str, Any] = {
            "logit_offset": self.offset.tolist(),
            "thresholds": self.thresholds.tolist(),
        }
        if self.calibration:
            decision["calibration"] = {
                key: np.asarray(own).tolist() for key, own in self.calibration._asdict().items()
            }
        save_arrays(path, arrays, {"shape": self.shape.model_dump(), **decision})


def read_model(path: Path, config: RunConfig) -> TrainedModel:
    arrays, notes = load_arrays(path)
    shape = config.sized(Shape(**notes["shape"]))
    network = build_network(config.model, shape)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError:
        raise EcgfedError(
            f"{path} does not fit the model in the run's config.toml. Undo any edit there."
        ) from None
    if has_diverged(network, config.model, shape, largest=np.inf):
        raise NotFiniteError(f"{path} gives outputs that are not finite: its training diverged. {WAY_OUT}")
    offset = np.array(notes["logit_offset"], np.float32)
    thresholds = np.array(notes.get("thresholds", 0 * offset), np.float32)
    config = config.model_copy(update={"task": config.task.fixed_to(shape)})
    calibration = None
    if curve := notes.get("calibration"):
        scale, shift, knee = np.array([curve[key] for key in ("scale", "shift", "knee")], np.float32)
        calibration = Calibration(scale, shift, knee, curve["from_top"])
    return TrainedModel(config, shape, network.eval(), offset, thresholds, calibration)
