import numpy as np
import pytest
import torch

from ecgfed_core import Catalog, load_config
from ecgfed_core.contracts.task import RecordExamples
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing.samples import SHAPE, sample_inputs


@pytest.mark.parametrize("name", Catalog().plugins["model"])
def test_threads_give_the_logits_of_one_thread(name):
    model = Catalog().find("model", name)().settled(load_config({}))
    inputs = dict(zip(model.inputs(), sample_inputs(model.inputs(), 200), strict=True))
    rows = RecordExamples({name: part.numpy() for name, part in inputs.items()}, np.arange(200))
    network, examples = build_network(model, SHAPE), Examples(rows, slice(None), model.inputs())
    alone = outputs_of(network, examples)
    torch.set_num_threads(3)
    try:
        assert torch.equal(outputs_of(network, examples), alone) and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
