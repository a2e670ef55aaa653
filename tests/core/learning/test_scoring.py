import numpy as np
import pytest
import torch

from ecgfed_core import Catalog, load_config
from ecgfed_core.contracts.task import RecordExamples
from ecgfed_core.data.examples import Examples
from ecgfed_core.learning.scoring import outputs_of
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing.samples import SHAPE, sample_inputs
from ecgfed_plugins.shared.scores.tally import Tally, threshold_for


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


def tally_of(controls, cases):
    odds = np.concatenate([controls, cases])
    labels = np.repeat([0, 1], [len(controls), len(cases)])
    return Tally.count(np.stack([np.zeros_like(odds), odds], 1), labels, histograms=True)


def test_a_threshold_gives_new_controls_the_specificity_asked():
    rng = np.random.default_rng(0)
    thresholds = [threshold_for([tally_of(rng.normal(size=40), [-9.0])], 1, 0.9) for _ in range(400)]
    assert np.mean(rng.normal(size=(5000, 1)) < thresholds) == pytest.approx(0.9, abs=0.01)


def test_a_threshold_lies_halfway_to_the_next_case():
    assert threshold_for([tally_of([-8.0] * 20, [-9.0, 4.0, 7.0])], 1, 0.9) == pytest.approx(-2, abs=0.07)


def test_only_sites_with_cases_set_a_threshold():
    holder, other = tally_of(np.linspace(-2, 2, 30), [1.0, 3.0]), tally_of([-15.0] * 500, [])
    assert threshold_for([holder, other], 1, 0.9) == threshold_for([holder], 1, 0.9)
    for tallies in ([], [other], [tally_of([], [1.0])], [Tally(confusion=[[1, 0], [0, 1]])]):
        assert threshold_for(tallies, 1, 0.9) is None
