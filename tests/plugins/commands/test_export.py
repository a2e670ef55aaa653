import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from ecgfed_core import Catalog, load_model
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.observer import Observer
from tests.support import TINY, train

# These read whole records, and test_every_task.py and test_measures.py export them.
OF_RECORDS = {"strip_cnn", "resnet1d", "measures"}


@pytest.mark.parametrize("name", sorted(Catalog().plugins["model"].keys() - OF_RECORDS))
def test_onnxruntime_gives_the_models_probabilities(cli, name):
    changes = {"rounds": 1, "prior_correction": 0.5, "dataset.patients": 6, "dataset.seconds": 15}
    result = train(TINY | {"model": name, "train": {}}, changes | {"partitioner.sites": 1})
    code, output = cli("export", result.folder)
    assert code == 0 and "not a medical device" in output
    content = (result.folder / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(content)
    cohort, names = load_cohort(result.config, Observer()), result.config.model.inputs()
    for count in (1, 20):
        examples = Examples(cohort, np.arange(count), names)
        inputs = {
            key: part.numpy() for key, part in zip(names, examples.inputs(torch.arange(count)), strict=True)
        }
        expected = load_model(result.folder).probabilities(examples)
        np.testing.assert_allclose(session.run(["probabilities"], inputs)[0], expected, atol=1e-4)
    described = session.get_modelmeta().custom_metadata_map
    steps = json.loads(described["preprocessing"])
    assert json.loads(described["classes"]) == list("NSVFQ") and list(
        json.loads(described["inputs"])
    ) == list(names)
    assert (steps["leads"], steps["rate"], steps["peak"], steps["filter"]["name"]) == (
        ["II"],
        360,
        99,
        "bandpass",
    )
    assert str(Path(__file__).parents[3]).encode() not in content
