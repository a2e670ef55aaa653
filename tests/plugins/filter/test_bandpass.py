import numpy as np
import pytest

from ecgfed_core.testing import FilterSuite
from ecgfed_plugins.filter.bandpass import Bandpass


class TestBandpass(FilterSuite):
    plugin = Bandpass()


# A Butterworth filter passes half the power at each edge, so two passes halve the amplitude there.
@pytest.mark.parametrize(
    ("rate", "hertz", "gain"),
    [(360, 0.05, 0), (360, 0.5, 0.5), (360, 5, 1), (360, 40, 0.5), (360, 150, 0), (70, 30, 1)],
)
def test_gain(rate, hertz, gain):
    wave = np.sin(2 * np.pi * hertz * np.arange(100 * rate) / rate).astype(np.float32)
    middle = slice(20 * rate, 80 * rate)
    np.testing.assert_allclose(Bandpass().apply(wave[None], rate)[0, middle], gain * wave[middle], atol=0.005)
