import numpy as np
import pytest
import pywt

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.seeds import stream
from ecgfed_core.testing import FilterSuite
from ecgfed_plugins.dataset.synthesis import synthesise
from ecgfed_plugins.filter.wavelet import Wavelet


class TestWavelet(FilterSuite):
    plugin = Wavelet()


def test_removes_wander_and_noise_and_keeps_the_beats():
    clean = synthesise(stream(0), 60, noise=0).signal
    time = np.arange(clean.shape[1]) / 360
    noise = stream(1).normal(0, 0.03, clean.shape)
    dirty = (clean + 2 + np.sin(2 * np.pi * 0.1 * time) + noise).astype(np.float32)
    error = (Wavelet().apply(dirty, 360) - clean + clean.mean(1, keepdims=True))[:, 2000:-2000]
    assert error.std() < 0.2 * clean.std() and abs(error.mean()) < 0.01
    assert np.diff(error).std() < 0.5 * np.diff(noise).std()


def test_a_misspelt_wavelet_is_caught_before_any_work():
    with pytest.raises(EcgfedError, match="Did you mean 'db5'"):
        load_config({"filter": {"name": "wavelet", "wavelet": "ddb5"}})


def test_is_pywavelets_soft_threshold_without_the_baseline():
    signal = synthesise(stream(0), 20.01).signal
    for lead, cleaned in zip(signal, Wavelet().apply(signal, 360), strict=True):
        baseline, *details = pywt.wavedec(lead, "db5", level=9)
        threshold = np.median(np.abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(len(lead)))
        expected = pywt.waverec([0 * baseline, *(pywt.threshold(part, threshold) for part in details)], "db5")
        np.testing.assert_allclose(cleaned, expected[: len(lead)], atol=1e-5)
