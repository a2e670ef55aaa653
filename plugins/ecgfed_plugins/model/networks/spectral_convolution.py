"""A causal dilated convolution computed in the frequency domain, for CPUs.

Tensors are (steps, batch, channels). In that layout a dilation of d is a free reshape into d
undilated sequences, a transform over time is one matrix product for the whole batch, and mixing the
channels is one batched product.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ecgfed_plugins.model.networks.spectral_transforms import transforms_for
from ecgfed_plugins.model.networks.tcn_cpu import matmul


def spectral_convolution(inputs: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    """Convolve causally with a (filters, taps, channels) weight, in the inputs' precision."""
    steps = len(inputs)
    if spare := -steps % dilation:
        inputs = torch.cat([inputs, inputs.new_zeros(spare, *inputs.shape[1:])])
    outputs: Tensor = _SpectralConvolution.apply(
        inputs.contiguous(), weight.to(inputs.dtype), bias.to(inputs.dtype), dilation
    )
    return outputs[:steps] if spare else outputs


class _SpectralConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        steps, batch, channels = inputs.shape
        filters, taps, _ = weight.shape
        length = steps // dilation
        plan = transforms_for(length, taps, inputs.dtype)
        products = len(plan.kernel)

        kernel = matmul(plan.kernel, weight.transpose(0, 1).reshape(taps, -1)).view(
            products, filters, channels
        )
        outputs = inputs.new_empty(steps, batch, filters)
        sources, targets = inputs.view(length, -1), outputs.view(length, -1)
        spectra = []
        for block in plan.blocks:
            spectrum = matmul(block.signal, sources[block.reads]).view(products, -1, channels)
            mixed = spectrum @ kernel.mT
            mixed[0] += bias
            matmul(block.inverse, mixed.view(products, -1), out=targets[block.writes])
            if ctx.needs_input_grad[1]:
                spectra.append(spectrum)

        ctx.plan, ctx.length = plan, length
        ctx.save_for_backward(kernel, *spectra)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The forward products transposed, so both gradients share one transform of the outputs' gradient."""
        kernel, *spectra = ctx.saved_tensors
        products, filters, channels = kernel.shape
        d_inputs = gradient.new_zeros(*gradient.shape[:2], channels)
        d_sources, d_targets = d_inputs.view(ctx.length, -1), gradient.contiguous().view(ctx.length, -1)
        d_kernel = d_weight = None
        d_bias = gradient.new_zeros(filters)
        for index, block in enumerate(ctx.plan.blocks):
            d_mixed = matmul(block.inverse.T, d_targets[block.writes]).view(products, -1, filters)
            d_bias += d_mixed[0].sum(0)
            if ctx.needs_input_grad[0]:
                d_sources[block.reads].add_(matmul(block.signal.T, (d_mixed @ kernel).view(products, -1)))
            if ctx.needs_input_grad[1]:
                factors = d_mixed.mT, spectra[index]
                d_kernel = torch.bmm(*factors) if d_kernel is None else d_kernel.baddbmm_(*factors)
        if d_kernel is not None:
            d_weight = (
                matmul(ctx.plan.kernel.T, d_kernel.view(products, -1))
                .view(-1, filters, channels)
                .transpose(0, 1)
                .contiguous()
            )
        return d_inputs, d_weight, d_bias, None
