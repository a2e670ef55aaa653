"""Measures of the average beat in each lead. Fixed constants bring each to order one."""

import torch
from torch import Tensor
from torch.nn import functional

from ecgfed_plugins.model.networks.strip_beats import BEFORE

# The PR segment, which is the baseline, and the QRS.
BASELINE, QRS = slice(BEFORE - 9, BEFORE - 6), slice(BEFORE - 7, BEFORE + 10)
# In samples from the peak: where the QRS and ST start. QT is for beats that are a second apart.
QRS_START, ST_START, QT = -4, 8, 48
# T starts this share of the way from there to its end, and is read at this many points.
T_START, T_POINTS = 0.27, 9
QRS_MEASURES, T_MEASURES = 3, 3


def lead_measures(beat: Tensor, interval: Tensor) -> tuple[Tensor, Tensor]:
    """(batch, leads, QRS_MEASURES) and (batch, leads, T_MEASURES).

    `interval` is (batch, 1), the usual seconds between beats.
    """
    beat = beat - beat[..., BASELINE].mean(2, keepdim=True)
    qrs, t_wave = beat[..., QRS], _t_wave(beat, interval)
    top, bottom = qrs.amax(2), qrs.amin(2)
    of_qrs = [
        # Whether the QRS points up or down, by height and by area, gives the heart's axis.
        2 * (top + bottom) / (top - bottom + 0.05),
        2 * qrs.sum(2) / (qrs.abs().sum(2) + 0.1),
        (top - bottom + 0.1).log(),
    ]
    of_t_wave = [
        2 * (t_wave.amax(2) / 0.2).tanh() - 1,
        2 * (t_wave.amin(2) / 0.1).tanh() + 0.5,
        # A T wave under a tenth of its QRS is called low.
        2 * (t_wave.mean(2) / (0.1 * (top - bottom) + 0.02)).tanh(),
    ]
    return torch.stack(of_qrs, 2), torch.stack(of_t_wave, 2)


def activity(beat: Tensor) -> Tensor:
    """(batch, 2, samples): the log size of all leads together, and of their slopes.

    Waves start and end at the same places there whatever the heart's axis, which makes intervals plain.
    """
    slopes = functional.pad(beat[..., 2:] - beat[..., :-2], (1, 1))
    size, steepness = beat.square().mean(1) + 1e-4, slopes.square().mean(1) + 2e-5
    return torch.stack([size.log() / 2 + 2.5, steepness.log() / 2 + 3.5], 1)


def _t_wave(beat: Tensor, interval: Tensor) -> Tensor:
    """(batch, leads, T_POINTS), against its own end. QT grows with the root of the interval (Bazett)."""
    phases = torch.linspace(T_START, 1, T_POINTS, device=beat.device)
    length = QRS_START + QT * interval.clamp(0.35, 1.3).sqrt() - ST_START
    places = BEFORE + ST_START + length * phases
    samples = torch.arange(beat.shape[2]).to(beat)[:, None]
    wave = beat @ (1 - (places[:, None] - samples).abs()).relu()
    return wave - wave[..., -1:]
