import numpy as np
import pytest
from scipy import signal, stats

from ecgfed_plugins.dataset.synthesis import synthesise
from ecgfed_plugins.suspension.content import kurtosis
from ecgfed_plugins.suspension.evidence import Evidence, Likeness, WeightedSkill
from ecgfed_plugins.suspension.rules import ECG_KURTOSIS, NOISE_KURTOSIS, Limits, Record, review


def test_kurtosis_is_that_of_the_sharpest_lead_or_its_slope():
    signals = np.random.default_rng(0).laplace(size=(20, 3, 400)).astype(np.float32)
    each = [stats.kurtosis(wave, -1, fisher=False) for wave in (signals, np.diff(signals))]
    assert kurtosis(signals) == pytest.approx(np.quantile(each, 0.75, axis=1).max(), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_heartbeats_stand_out_from_noise_of_any_colour_hum_and_a_flat_line(seed):
    rng = np.random.default_rng(seed)
    ecg = synthesise(rng, 40).signal[:, : 40 * 360].reshape(2, 10, -1).swapaxes(0, 1)
    white = rng.normal(size=ecg.shape)
    hum = np.broadcast_to(np.sin(np.arange(ecg.shape[-1]) * 2 * np.pi * 50 / 360), ecg.shape)
    assert kurtosis(ecg) > ECG_KURTOSIS
    for wave in (white, signal.lfilter([1], [1, -0.9], white), hum, np.zeros_like(ecg)):
        assert kurtosis(wave) < NOISE_KURTOSIS


def untrained(kurtosis=15.0, likeness=0.8, error=0.05, skill=0.0):
    parts = {"N against V": WeightedSkill(skill=likeness, weight=1.0)}
    alike = Likeness(value=likeness, error=error, contrasts=parts)
    return Evidence(loss=1.0, skill=skill, error=0.1, kurtosis=kurtosis, likeness=alike)


def after(rounds, peer=None):
    standings = dict.fromkeys("abc", Record())
    for own in rounds:
        health = dict.fromkeys("bc", peer or untrained()) | {"a": own}
        standings = review(standings, health, Limits(jump=2.0, patience=3, skill=0.35))
    assert not standings["b"].suspended_for
    return standings["a"]


@pytest.mark.parametrize(
    ("own", "reason"), [(untrained(kurtosis=3.0), "no heartbeats"), (untrained(likeness=0.0), "unrelated")]
)
def test_spoilt_data_is_caught_before_any_model_has_skill_and_returns_once_mended(own, reason):
    assert not after([own] * 2).suspended_for
    assert after([own] * 3).suspended_for and reason in after([own] * 3).reason
    assert not after([own] * 3 + [untrained()]).suspended_for


@pytest.mark.parametrize(
    ("own", "peer"),
    [
        (untrained(likeness=0.0, error=0.3), untrained()),
        (untrained(kurtosis=3.0, likeness=0.0, skill=0.6), untrained()),
        (untrained(kurtosis=3.0), untrained(kurtosis=3.5)),
        (untrained(likeness=0.0), untrained(likeness=0.1)),
    ],
    ids=["few beats", "a model learns from it", "all signals are smooth", "nobody's labels follow shape"],
)
def test_an_odd_measure_alone_suspends_nobody(own, peer):
    assert not after([own] * 5, peer).suspended_for
