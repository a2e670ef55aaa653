import numpy as np
import pytest
import torch

from ecgfed_core import Catalog, load_config
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.scoring import logits_of
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing.samples import SHAPE, sample_cohort


@pytest.mark.parametrize("name", Catalog().plugins["model"])
def test_threads_give_the_logits_of_one_thread(name, tmp_path):
    model = load_config({"model": name}).model
    network, examples = (
        build_network(model, SHAPE),
        Examples(sample_cohort(tmp_path), np.arange(200), model.inputs()),
    )
    alone = logits_of(network, examples)
    torch.set_num_threads(3)
    try:
        assert torch.equal(logits_of(network, examples), alone) and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
