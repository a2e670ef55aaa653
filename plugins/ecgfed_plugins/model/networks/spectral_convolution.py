"""A causal dilated convolution, with its ReLU and dropout, computed in the frequency domain.

Tensors are (steps, batch, channels). In that layout a dilation of d is a free reshape into d
undilated sequences, a transform over time is one matrix product for the whole batch, and mixing the
channels is one batched product.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from ecgfed_plugins.model.networks.spectral_transforms import transforms_for


def rectified_convolution(
    inputs: Tensor, weight: Tensor, bias: Tensor, dilation: int, kept: Tensor | None
) -> Tensor:
    """ReLU of the convolution, in the inputs' precision, zeroed where the mask `kept` is zero."""
    steps = len(inputs)
    if spare := -steps % dilation:
        inputs = F.pad(inputs, (0, 0, 0, 0, 0, spare))
    outputs: Tensor = _RectifiedConvolution.apply(  # type: ignore[no-untyped-call]
        inputs.contiguous(), weight.to(inputs.dtype), bias, dilation, kept
    )
    return outputs[:steps] if spare else outputs


def through_relu(gradient: Tensor, outputs: Tensor) -> Tensor:
    """Zero the gradient wherever the output is zero, which undoes ReLU and dropout in one pass."""
    passed: Tensor = torch.ops.aten.threshold_backward(gradient, outputs, 0)
    return passed


class _RectifiedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, dilation: int, kept: Tensor | None
    ) -> Tensor:
        steps, batch, channels = inputs.shape
        filters, _, taps = weight.shape
        length = steps // dilation
        plan = transforms_for(length, taps, inputs.dtype)
        products = len(plan.kernel)

        kernel = (plan.kernel @ weight.reshape(-1, taps).T).view(products, filters, channels)
        sequences = inputs.view(length, -1)
        outputs = inputs.new_empty(steps, batch, filters)
        spectra = []
        for block in plan.blocks:
            spectrum = (block.signal @ sequences[block.reads]).view(products, -1, channels)
            mixed = spectrum @ kernel.mT
            mixed[0] += bias
            torch.mm(block.inverse, mixed.view(products, -1), out=outputs.view(length, -1)[block.writes])
            spectra.append(spectrum)

        outputs.relu_()
        if kept is not None:
            outputs[: len(kept)].mul_(kept)
        ctx.plan, ctx.length = plan, length
        ctx.save_for_backward(outputs, kernel, *spectra)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        outputs, kernel, *spectra = ctx.saved_tensors
        products, filters, channels = kernel.shape
        sequences = through_relu(gradient, outputs).reshape(ctx.length, -1)
        d_inputs = outputs.new_zeros(*outputs.shape[:2], channels)
        d_kernel = torch.zeros_like(kernel)
        d_bias = outputs.new_zeros(filters)
        for block, spectrum in zip(ctx.plan.blocks, spectra, strict=True):
            d_mixed = (block.inverse.T @ sequences[block.writes]).view(products, -1, filters)
            if ctx.needs_input_grad[0]:
                d_inputs.view(ctx.length, -1)[block.reads].addmm_(
                    block.signal.T, (d_mixed @ kernel).view(products, -1)
                )
            if ctx.needs_input_grad[1]:
                d_kernel.baddbmm_(d_mixed.mT, spectrum)
            d_bias = d_bias + d_mixed[0].sum(0)
        d_weight = (d_kernel.view(products, -1).T @ ctx.plan.kernel).view(filters, channels, -1)
        return d_inputs, d_weight, d_bias, None, None
