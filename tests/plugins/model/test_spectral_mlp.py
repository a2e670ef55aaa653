import numpy as np
from scipy.fft import dct

from ecgfed_core.config.combinations import needs_of
from ecgfed_core.testing import ModelSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.model.spectral_mlp import SpectralMlp


class TestSpectralMlp(ModelSuite):
    plugin = SpectralMlp()

    def test_its_features_are_the_lifted_cosine_transform_of_one_beat(self):
        (signal, _), network = sample_inputs(self.plugin.inputs(), 2), self.plugin.build(SHAPE)
        expected = dct(signal.numpy(), norm="ortho")[..., 1:65] * (np.arange(6, 70) / 20) ** 0.7
        np.testing.assert_allclose(signal @ network.cosines, expected, atol=1e-4)
        assert not needs_of(self.plugin)
