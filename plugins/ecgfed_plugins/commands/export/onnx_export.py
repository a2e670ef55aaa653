"""A trained model as one ONNX file that describes its own inputs."""

import json
import logging
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from ecgfed_core import FORMAT, EcgfedError, TrainedModel, trial_inputs, write_file
from ecgfed_plugins.shared.notice import NOTICE
from ecgfed_plugins.shared.thresholds import stored_thresholds

TOLERANCE = 1e-3
OF_RECORD = "record_probabilities"


class Values(nn.Module):
    """The network, and then what the task makes of its outputs: for each example, and perhaps for all."""

    offset: Tensor

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network, self._values = model.network, model.values
        self._pool = _POOLS[model.config.task.targets] if _pooling(model) == "batch" else None
        self.register_buffer("offset", torch.tensor(model.offset))

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        outputs = self.network(*inputs) + self.offset
        return [self._values(outputs), *([self._values(self._pool(outputs))] if self._pool else [])]


def _pool_classes(logits: Tensor) -> Tensor:
    """The logits of the mean probabilities."""
    return logits.log_softmax(1).logsumexp(0, keepdim=True)


def _pool_labels(logits: Tensor) -> Tensor:
    """The log-odds of each mean probability."""
    present, absent = (-nn.functional.softplus(sign * logits) for sign in (-1, 1))
    return present.logsumexp(0, keepdim=True) - absent.logsumexp(0, keepdim=True)


_POOLS = {"class": _pool_classes, "labels": _pool_labels}


def export_onnx(model: TrainedModel, out: Path) -> float:
    """Write the file if onnxruntime agrees with PyTorch, and return their largest difference."""
    names, wrapped = list(model.config.model.inputs()), Values(model).eval()
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                wrapped,
                (trial_inputs(model.shape, model.config.model, 3),),
                input_names=names,
                output_names=[_output_name(model), *[OF_RECORD] * (_pooling(model) == "batch")],
                dynamic_shapes=([{0: batch}] * len(names),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise EcgfedError(
            f"PyTorch cannot export {model.config.model.title}: {_first_cause(error)}. "
            "Use 'ecgfed predict' instead."
        ) from None
    assert program is not None
    proto: Any = program.model_proto
    # The exporter notes the source line of every node, with this machine's paths.
    for item in (
        proto,
        proto.graph,
        *proto.graph.node,
        *proto.graph.value_info,
        *proto.graph.input,
        *proto.graph.output,
    ):
        del item.metadata_props[:]
    proto.doc_string = f"{NOTICE}."
    for key, value in describe(model).items():
        proto.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    content, trial = proto.SerializeToString(), trial_inputs(model.shape, model.config.model, 7)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    feed = {name: part.numpy() for name, part in zip(names, trial, strict=True)}
    theirs, ours = np.concatenate(session.run(None, feed)), torch.cat(wrapped(trial)).detach().numpy()
    # Relative where values are over 1, as an age is.
    difference = float((np.abs(theirs - ours) / np.abs(ours).clip(1)).max())
    if not difference < TOLERANCE:
        raise EcgfedError(
            f"{model.config.model.title} gives other results in ONNX. Use 'ecgfed predict' instead."
        )
    write_file(out, content)
    return difference


def describe(model: TrainedModel) -> dict[str, Any]:
    config, shape = model.config, model.shape
    offered, thresholds = config.task.inputs(config, shape), stored_thresholds(model)
    steps = {"units": "mV", "seconds": shape.samples / shape.rate, "filter": config.filter.table()}
    if shape.example == "beat":
        steps["segmenter"] = config.segmenter.table()
    pooling = _pooling(model)
    return {
        "format": FORMAT,
        "notice": NOTICE,
        "ecgfed_version": version("ecgfed"),
        "task": config.task.table(),
        "classes": shape.classes,
        "pooling": pooling,
        "labels": {
            "none": f"one {'label' if config.task.targets == 'class' else 'answer'} for each {shape.example}",
            "mean": f"average the {_output_name(model)} of a record's {shape.example}s",
            "batch": f"give all {shape.example}s of one record as one batch, and read {OF_RECORD}",
            "task": f"pool a record's {shape.example}s as {config.task.title} does; it is not their mean",
        }[pooling],
        **({"thresholds": thresholds} if thresholds else {}),
        "inputs": {name: offered[name].description for name in config.model.inputs()},
        "preprocessing": shape.model_dump(exclude={"classes"}) | steps,
        "simulated_data": config.dataset.is_simulated(),
    }


def _first_cause(error: BaseException) -> str:
    """The exporter wraps the one line that names the operation in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200].rstrip(". ") or type(error).__name__


def _output_name(model: TrainedModel) -> str:
    return "probabilities" if model.config.task.targets in ("class", "labels") else "values"


def _pooling(model: TrainedModel) -> str:
    """How a record's answer follows from the file's outputs. A task does not say, so it is tried."""
    if model.shape.unit != "record":
        return "none"
    task = model.config.task
    outputs = np.random.default_rng(0).normal(0, 2, (5, model.shape.outputs)).astype(np.float32)
    pooled = task.values(torch.from_numpy(task.pool(outputs, np.zeros(len(outputs), np.int64))))
    if not np.allclose(pooled[0], task.values(torch.from_numpy(outputs)).mean(0), atol=1e-5):
        return "task"
    # The mean comes before the calibration, so the file must take it.
    return "batch" if model.calibration and task.targets in _POOLS else "mean"
