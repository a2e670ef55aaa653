"""What differs between recorders and should change no diagnosis. Each record gets its own draw."""

import torch
from torch import Tensor
from torch.nn import functional

# Standard deviations of the log gain.
RECORD_GAIN, LEAD_GAIN = 0.15, 0.08
MOST_NOISE_MV = 0.04
LEAD_LOSS, FEWEST_LEADS_TO_LOSE_ONE = 0.06, 3
SHORTENED, SHORTEST = 0.1, 0.6
# Parts of the second difference: from a wider pass band than the recorder's to one of about 20 Hz.
BLUR = (-0.12, 0.23)


def vary_strip(signal: Tensor) -> Tensor:
    """Gain, noise, lost leads and an early end. Missing leads and padding stay zero."""
    batch, leads, samples = signal.shape
    size = signal.detach().abs()
    gain = RECORD_GAIN * signal.new_empty(batch, 1, 1).normal_()
    gain = (gain + LEAD_GAIN * signal.new_empty(batch, leads, 1).normal_()).exp()
    gain = gain * (size.amax(2, keepdim=True) > 0)
    if leads >= FEWEST_LEADS_TO_LOSE_ONE:
        gain = gain * (torch.rand_like(gain) > LEAD_LOSS)
    kept = torch.where(_uniform(signal) < SHORTENED, _uniform(signal, SHORTEST), 1)
    recorded = (size.amax(1, keepdim=True) > 0) & (torch.arange(samples).to(signal) < kept * samples)
    # One draw of noise serves the batch, since a draw for each record would cost as much as the network.
    noise = signal.new_empty(leads, samples).normal_()
    return torch.addcmul(signal, noise, MOST_NOISE_MV * _uniform(signal) ** 3) * gain * recorded.to(signal)


def vary_weights(weights: Tensor) -> Tensor:
    """Another mixture of the same beats."""
    return weights * torch.rand_like(weights).square()


def vary_beat(beat: Tensor) -> Tensor:
    """Another low-pass filter, and a shift of up to one sample."""
    padded = functional.pad(beat, (2, 2), mode="replicate")
    middle = padded[..., 1:-1]
    blurred = middle + _uniform(beat, *BLUR) * (padded[..., 2:] + padded[..., :-2] - 2 * middle)
    index = _uniform(beat, 0, 3).long().clamp(max=2) + torch.arange(beat.shape[2], device=beat.device)
    return blurred.gather(2, index.expand_as(beat))


def _uniform(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return like.new_empty(len(like), 1, 1).uniform_(low, high)
