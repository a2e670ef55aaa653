import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import expit, logit, softmax

from ecgfed_core import (
    Catalog,
    TrainedModel,
    build_network,
    load_config,
    load_model,
    read_model,
    trial_inputs,
)
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.observer import Observer
from ecgfed_plugins.commands.export.onnx_export import export_onnx
from tests.support import TINY, train

# These read whole records, and test_every_task.py and test_beat_shape.py export them.
OF_RECORDS = {"strip_cnn", "resnet1d", "measures", "beat_shape"}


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


@pytest.mark.parametrize("task", ["single_label", "multilabel"])
def test_a_records_examples_are_pooled_before_the_stored_calibration(task, tmp_path):
    run = {"task": {"name": task, "examples": "beats"}, "model": "spectral_mlp", "segmenter": "qrs"}
    config = load_config(
        run | {"dataset": {"name": "remote", "labels": ["a", "b"], "leads": ["II"], "per": "record"}}
    )
    shape, shift = config.shape, [0.0, 0.0] if task == "single_label" else [0.5, -1.0]
    decision = config.task.decision([1, 1], [1.0, -2.0, 0.5, 0.5, *shift, 2.0, 2.0], shape)
    TrainedModel(config, shape, build_network(config.model, shape), *decision).save(tmp_path / "stored")
    export_onnx(model := read_model(tmp_path / "stored", config), tmp_path / "model.onnx")
    inputs = trial_inputs(shape, config.model, 5)
    feed = {name: part.numpy() for name, part in zip(config.model.inputs(), inputs, strict=True)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["record_probabilities"], feed)[0]
    outputs = model.network(*inputs).detach().numpy() + decision.offset
    if task == "single_label":
        mean = softmax(outputs, 1).mean(0)
        expected = softmax(np.arcsinh(np.log(mean / mean.max()) / 2))
    else:
        expected = expit(np.arcsinh(logit(expit(outputs).mean(0)) / 2) + shift)
    np.testing.assert_allclose(found, expected, atol=1e-5)
