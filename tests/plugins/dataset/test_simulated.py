import numpy as np

from ecgfed_core.observer import Observer
from ecgfed_core.testing import DatasetSuite
from ecgfed_plugins.dataset.simulated import Simulated


class TestSimulated(DatasetSuite):
    plugin = Simulated(patients=4, seconds=20)


def signals(**options):
    dataset = Simulated(seconds=5, **options)
    return [dataset.read(source).signal for source in dataset.sources(Observer())]


def test_patients_and_seeds_differ_and_a_larger_cohort_keeps_the_first():
    first, second = signals(patients=2)
    assert first.shape == (2, 1800) and not np.array_equal(first, second)
    assert not np.array_equal(first, signals(patients=1, seed=1)[0])
    np.testing.assert_array_equal(second, signals(patients=5)[1])
