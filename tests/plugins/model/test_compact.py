import pytest
import torch
from torch.nn import functional

from ecgfed_core.contracts import WHOLE_RECORD
from ecgfed_core.testing import ModelSuite
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.model.compact import Compact


class TestCompact(ModelSuite):
    plugin = Compact()


class TestWithoutRecordContext(ModelSuite):
    plugin = Compact(record_context=False)

    def test_needs_nothing_of_the_whole_record(self):
        assert WHOLE_RECORD in Compact().needs() and not self.plugin.needs()


@pytest.mark.parametrize("samples", [1, 77, 300])
def test_its_layers_are_strided_convolutions(samples):
    shape = SHAPE.model_copy(update={"samples": samples, "sizes": SHAPE.sizes | {"template": [2, samples]}})
    network, inputs, seen = Compact().build(shape), sample_inputs(Compact().inputs(), 3, shape), []
    network.mix.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments))
    network(*inputs)
    features = functional.pad(torch.cat([inputs[0], inputs[0] - inputs[3]], 1), network.padding)
    features = functional.conv1d(
        features, network.stem.weight.unflatten(1, (4, 20)), network.stem.bias, 5
    ).relu()
    for taps, layer in zip((3, 2), network.merges, strict=True):
        features = functional.conv1d(
            features, layer.weight.unflatten(1, (taps, -1)).mT, layer.bias, taps
        ).relu()
    expected = features.mT.flatten(1)
    torch.testing.assert_close(seen[0][:, : expected.shape[1]], expected)


def test_any_interval_gives_finite_logits():
    signal, _, means, template = sample_inputs(Compact().inputs(), 2)
    assert (
        Compact()
        .build(SHAPE)(signal, torch.tensor([[0.0, 0], [0, 9e4]]), means * 0, template)
        .isfinite()
        .all()
    )
