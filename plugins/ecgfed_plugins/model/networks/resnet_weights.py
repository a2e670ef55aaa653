"""Weights of a 2-D ResNet18, as torchvision and timm name them, brought into the 1-D network."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ecgfed_core import EcgfedError
from ecgfed_plugins.model.networks.resnet import BatchNorm, Convolution, GroupNorm

REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
BY_HAND = f"set model.weights to a copy of {FILE} from huggingface.co/{REPOSITORY}"


def load_image_weights(network: nn.Module, path: str | None) -> None:
    """From the file at `path`, or else ImageNet's."""
    file = Path(path).expanduser() if path else _download()
    try:
        copy_from_2d(network, load_file(file))
    except (OSError, SafetensorError, ValueError) as error:
        raise EcgfedError(f"{file} cannot be loaded as a ResNet18 ({error}). Instead, {BY_HAND}.") from None


@torch.no_grad()
def copy_from_2d(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """All but the first convolution and the classifier, which were made for colours and objects."""
    for name, layer in network.named_modules():
        for key, own in () if name == "conv1" else _in_2d_layout(layer):
            given = state.get(f"{name}.{key}")
            if given is not None and given.ndim == 4:
                given = given[:, :, given.shape[2] // 2]
            if given is None or given.shape != own.shape:
                raise ValueError(f"{name}.{key} is missing or has another shape")
            own.copy_(given)


def _in_2d_layout(layer: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Views of a layer's tensors under their 2-D names; a kernel is (filters, channels, taps)."""
    if isinstance(layer, Convolution):
        yield "weight", layer.kernel()
    elif isinstance(layer, GroupNorm):
        yield "weight", layer.scale.weight[:, 0]
        yield "bias", layer.shift.weight[:, 0]
    elif isinstance(layer, BatchNorm):
        yield from ((key, value) for key, value in layer.state_dict().items() if value.is_floating_point())


def _download() -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read at import.
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise EcgfedError(
            f"model.pretrained needs huggingface_hub. Run 'pip install huggingface_hub', or {BY_HAND}."
        ) from None
    try:
        return Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION, token=False))
    except Exception as error:  # The kinds differ between releases and HTTP clients.
        raise EcgfedError(
            f"Could not download {REPOSITORY} ({type(error).__name__}). Go online, or {BY_HAND}."
        ) from None
