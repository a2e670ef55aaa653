import numpy as np
import pytest
import torch
from torch.nn import functional

from ecgfed_core.contracts import STANDARD_LEADS, Shape
from ecgfed_core.learning.weights import build_network
from ecgfed_plugins.model.networks.resampling import Resampling
from ecgfed_plugins.model.networks.strip_augmentation import vary_strip
from ecgfed_plugins.model.networks.strip_beats import (
    BEFORE,
    WINDOW,
    BeatComparison,
    BeatFinder,
    average_beat,
    cut_windows,
)
from ecgfed_plugins.model.networks.strip_leads import activity, lead_measures
from ecgfed_plugins.model.networks.strip_rhythm import rhythm_measures, usual_interval
from ecgfed_plugins.model.strip_cnn import StripCnn
from ecgfed_plugins.privacy.clipping import clipper_for

# Seconds from the R peak, width in seconds, and millivolts.
NORMAL = ((-0.16, 0.025, 0.15), (0, 0.015, 1.0), (0.25, 0.05, 0.3))
VENTRICULAR = ((0, 0.035, -1.5), (0.25, 0.06, 0.6))
GAINS = np.array([0.7, 1.0, -0.5])


def strip(times, rate=100, waves=NORMAL, gains=GAINS):
    """Ten seconds with a beat at each time."""
    clock = np.arange(round(10 * rate))[:, None] / rate - np.asarray(times)
    lead = sum(size * np.exp(-(((clock - at) / width) ** 2) / 2).sum(1) for at, width, size in waves)
    return torch.tensor(gains[:, None] * (lead + 1e-4), dtype=torch.float32)[None]


def steady(heart_rate):
    return np.arange(0.45, 9.6, 60 / heart_rate)


def read(signal):
    peaks = BeatFinder(signal.shape[2])(signal)
    windows = cut_windows(signal, peaks.places)
    return peaks, windows, BeatComparison()(windows, peaks)


def rhythm(signal):
    peaks, _, likeness = read(signal)
    of_strip, of_beats = rhythm_measures(peaks, likeness)
    return of_strip[0].numpy(), of_beats[0].numpy()


def shape_of(leads=3, rate=100.0):
    return Shape(classes=["a", "b"], leads=list(STANDARD_LEADS[:leads]), rate=rate, samples=round(10 * rate))


@pytest.mark.parametrize("heart_rate", [35, 59, 61, 99, 101, 170])
def test_it_finds_each_beat_and_the_heart_rate(heart_rate):
    times = steady(heart_rate)
    signal = strip(times) + 0.01 * torch.randn(1, 3, 1000, generator=torch.Generator().manual_seed(0))
    peaks = read(signal)[0]
    found = peaks.times[peaks.found > 0].numpy() / 100
    np.testing.assert_allclose(found, times, atol=0.015)
    interval = usual_interval(torch.tensor(rhythm(signal)[0])[None])
    assert 60 / interval.item() == pytest.approx(heart_rate, rel=0.006)


def test_irregularity_is_the_median_change_between_log_intervals():
    intervals = np.random.default_rng(0).uniform(0.45, 1.0, 11)
    measured = rhythm(strip(0.5 + np.cumsum([0, *intervals])))[0][1]
    expected = np.median(np.abs(np.diff(np.log(intervals))))
    assert np.exp(1.2 * measured - 3) - 0.01 == pytest.approx(expected, abs=0.01)
    assert np.exp(1.2 * rhythm(strip(steady(75)))[0][1] - 3) - 0.01 < 0.003


def test_a_premature_beat_stands_out_by_how_early_it_is():
    times = steady(60)
    times[4:] -= 0.35
    lateness = rhythm(strip(times))[1][: len(times), 5] / 2
    np.testing.assert_allclose(lateness, np.log(0.65) * (np.arange(len(times)) == 4), atol=0.01)


def test_an_ectopic_beat_stays_out_of_the_average():
    times = steady(60)
    _, windows, likeness = read(strip(np.delete(times, 4)) + strip(times[4:5], waves=VENTRICULAR))
    expected = strip([1.0])[..., 100 - BEFORE :][..., :WINDOW]
    torch.testing.assert_close(average_beat(windows, likeness.weights), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("interval", [0.5, 1.2])
def test_it_measures_each_leads_qrs_and_t_wave_at_any_heart_rate(interval):
    waves = ((0, 0.015, 1.0), (0.3 * interval**0.5 - 0.04, 0.04 * interval**0.5, 0.1))
    beat = strip([BEFORE / 100], waves=waves)[..., :WINDOW] + 0.5
    qrs, t_wave = (own[0].numpy() for own in lead_measures(beat, torch.tensor([[interval]])))
    np.testing.assert_allclose(qrs[:, :2], 2 * np.sign([GAINS, GAINS]).T, atol=0.2)
    np.testing.assert_allclose(np.exp(qrs[:, 2]) - 0.1, abs(GAINS), atol=0.01)
    highest, lowest = 0.2 * np.arctanh((t_wave[:, 0] + 1) / 2), 0.1 * np.arctanh((t_wave[:, 1] - 0.5) / 2)
    np.testing.assert_allclose(highest + lowest, 0.1 * GAINS, atol=0.01)


def test_activity_does_not_depend_on_the_hearts_axis():
    beat = strip([BEFORE / 100])[..., :WINDOW]
    turned = torch.linalg.qr(torch.randn(3, 3, generator=torch.Generator().manual_seed(0))).Q @ beat
    torch.testing.assert_close(activity(turned), activity(beat), atol=1e-4, rtol=0)
    assert activity(beat)[0, 0].argmax() == BEFORE


@pytest.mark.parametrize("rate", [50, 257, 500])
def test_resampling_keeps_a_slow_wave_and_drops_a_fast_one(rate):
    def wave(hertz, at):
        return torch.sin(2 * torch.pi * hertz * torch.arange(4 * at) / at)

    signal = wave(7, rate) + (wave(90, rate) if rate > 180 else 0)
    resampled = Resampling(4 * rate, rate, 100)(signal[None, None])[0, 0]
    torch.testing.assert_close(resampled[20:-20], wave(7, 100)[20:-20], atol=0.01, rtol=0)


def test_the_rate_of_the_run_does_not_change_the_answer():
    slow, fast = (
        build_network(StripCnn(), shape_of(rate=rate)).eval()(strip(steady(72), rate)) for rate in (100, 500)
    )
    other = build_network(StripCnn(), shape_of()).eval()(strip(steady(120), waves=VENTRICULAR))
    assert (slow - fast).abs().max() < (slow - other).abs().max() / 10


@pytest.mark.parametrize("leads", [1, 2, 12])
@pytest.mark.parametrize("times", [[], [5.0], [0.0, 9.99]], ids=["flat", "one beat", "cut beats"])
def test_a_strip_with_almost_no_beats_gives_finite_answers_and_gradients(leads, times):
    signal = (strip(times, gains=np.ones(leads)) * bool(times)).requires_grad_()
    network = build_network(StripCnn(), shape_of(leads))
    for training in (False, True):
        logits = network.train(training)(signal)
        slopes = torch.autograd.grad(logits.sum(), [signal, *network.parameters()])
        assert all(tensor.isfinite().all() for tensor in (logits, *slopes))


def test_augmentation_leaves_a_missing_lead_and_padding_at_zero():
    signal = strip(steady(60)).repeat(16, 1, 1)
    signal[:, 1], signal[..., 700:] = 0, 0
    varied = vary_strip(signal)
    assert not varied[signal == 0].any() and not varied[0].equal(varied[1])


def test_in_training_no_record_depends_on_another():
    network, signal = build_network(StripCnn(), shape_of()), strip(steady(70))
    answers = []
    for other in (strip(steady(50)), 9 * strip(steady(140), waves=VENTRICULAR)):
        torch.manual_seed(0)
        answers.append(network.train()(torch.cat([signal, other]))[0])
    torch.testing.assert_close(*answers)


def test_dp_clips_each_records_own_gradient():
    network = build_network(StripCnn(width=8, fields=["age"]), shape_of()).eval()
    inputs = [torch.cat([strip(steady(rate)) for rate in (45, 80, 130)]), torch.tensor([[30.0], [60], [90]])]

    def losses(logits):
        return functional.softplus(logits).sum(1)

    expected = 0
    for row in range(3):
        loss = losses(network(*(part[row : row + 1] for part in inputs))).sum()
        gradient = torch.cat([own.flatten() for own in torch.autograd.grad(loss, [*network.parameters()])])
        expected += 0.1 * gradient / gradient.norm()
    total = torch.zeros_like(expected)
    with clipper_for(network, [own.shape[1:] for own in inputs], 1, 0.1) as clipper:
        clipper.add_to(total, inputs, losses, torch.enable_grad)
    torch.testing.assert_close(total, expected, atol=1e-6, rtol=1e-3)


def test_the_feature_map_gives_the_networks_own_answer():
    network, signal = build_network(StripCnn(), shape_of()).eval(), strip(steady(72))
    torch.testing.assert_close(network.feature_map(signal).logits, network(signal))
