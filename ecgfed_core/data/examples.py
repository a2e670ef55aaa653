"""Examples as tensors, ready for a network."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ecgfed_core.contracts import RecordExamples
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Integers


class Examples:
    """Some rows of a cohort or of one recording, on a device. `labels` holds their targets."""

    def __init__(
        self,
        source: Cohort | RecordExamples,
        rows: Integers | slice,
        inputs: Sequence[str],
        device: str = "cpu",
    ) -> None:
        if isinstance(source, Cohort):
            records, shared = source.records[rows], source.record_inputs
        else:
            records = np.zeros_like(source.samples[rows])
            shared = {name: array[None] for name, array in source.record_inputs.items()}
        self.labels = torch.tensor(records if source.targets is None else source.targets[rows], device=device)
        self._records, self._shared = torch.tensor(records, device=device), shared.keys()
        arrays = {
            name: np.array(shared[name]) if name in shared else source.inputs[name][rows] for name in inputs
        }
        self._tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        self.values_each = max(tensor.shape[1:].numel() for tensor in self._tensors.values())

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self, index: Tensor) -> list[Tensor]:
        """The arguments of the network's `forward` for these examples."""
        return [
            tensor.index_select(0, self._records[index] if name in self._shared else index)
            for name, tensor in self._tensors.items()
        ]

    def index(self, positions: Integers) -> Tensor:
        return torch.from_numpy(positions).to(self.labels.device)

    def batches(self, size: int) -> Iterator[Tensor]:
        """Indices that cover every example once, in order."""
        if len(self):
            yield from torch.arange(len(self), device=self.labels.device).split(size)
