"""A trained model on disk: named weights, and what it takes and gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ecgfed_core.catalog import Catalog
from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Shape
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.recording import Floats
from ecgfed_core.errors import EcgfedError
from ecgfed_core.learning.scoring import logits_of
from ecgfed_core.learning.weights import build_network
from ecgfed_core.runfile import load_config
from ecgfed_core.runfolder import RunFolder
from ecgfed_core.storage import load_arrays, save_arrays


@dataclass(frozen=True)
class TrainedModel:
    config: RunConfig
    shape: Shape
    network: nn.Module
    offset: Floats

    def probabilities(self, examples: Examples) -> Tensor:
        return (logits_of(self.network, examples) + torch.from_numpy(self.offset)).softmax(1)

    def save(self, path: Path) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}
        save_arrays(path, arrays, {"shape": self.shape.model_dump(), "logit_offset": self.offset.tolist()})


def load_model(run: str | Path, *, plugins: Iterable[object] = ()) -> TrainedModel:
    """The final model of a run folder, on the CPU and in evaluation mode."""
    folder = RunFolder(Path(run))
    folder.read_metrics()
    config = load_config(folder.config, catalog=Catalog(plugins))
    arrays, notes = load_arrays(folder.model)
    shape = Shape(**notes["shape"])
    network = build_network(config.model, shape)
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError:
        raise EcgfedError(
            f"{folder.model} does not fit the model in {folder.config}. Undo any edit there."
        ) from None
    return TrainedModel(config, shape, network.eval(), np.array(notes["logit_offset"], np.float32))
