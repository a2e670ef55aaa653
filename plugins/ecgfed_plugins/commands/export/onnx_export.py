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

TOLERANCE = 1e-3
INPUTS = {
    "signal": "(batch, leads, samples): the filtered beat in millivolts, with R at index `peak`",
    "rr": "(batch, 2): seconds since the previous beat, and until the next",
    "rr_means": "(batch, 3): the mean interval in seconds over 10 beats, over 100, and over the record",
    "pattern": (
        "(batch, 4): seconds between the two previous beats; the 80th percentile of the 65 intervals around; "
        "how well those repeat; how well the first lead's P waves do. ecgfed_plugins.shared.signal.pattern computes it"
    ),
    "template": "(batch, leads, samples): the median of the record's beats",
}


class Probabilities(nn.Module):
    offset: Tensor

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.network = model.network
        self.register_buffer("offset", torch.tensor(model.offset))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        logits: Tensor = self.network(*inputs)
        return (logits + self.offset).softmax(1)


def export_onnx(model: TrainedModel, out: Path) -> float:
    """Write the file if onnxruntime agrees with PyTorch, and return their largest difference."""
    names, wrapped = list(model.config.model.inputs()), Probabilities(model).eval()
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                wrapped,
                (trial_inputs(model.shape, model.config.model, 3),),
                input_names=names,
                output_names=["probabilities"],
                dynamic_shapes=([{0: batch}] * len(names),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError:
        raise EcgfedError(
            f"PyTorch cannot export {model.config.model.title}. Use `ecgfed predict` instead."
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
    (theirs,) = session.run(None, {name: part.numpy() for name, part in zip(names, trial, strict=True)})
    difference = float(np.abs(theirs - wrapped(trial).detach().numpy()).max())
    if not difference < TOLERANCE:
        raise EcgfedError(
            f"{model.config.model.title} gives other results in ONNX. Use `ecgfed predict` instead."
        )
    write_file(out, content)
    return difference


def describe(model: TrainedModel) -> dict[str, Any]:
    config, shape = model.config, model.shape
    pooling = (
        "average the probabilities of a record's beats"
        if shape.unit == "record"
        else "one label for each beat"
    )
    return {
        "format": FORMAT,
        "notice": NOTICE,
        "ecgfed_version": version("ecgfed"),
        "classes": shape.classes,
        "labels": pooling,
        "inputs": {name: INPUTS[name] for name in config.model.inputs()},
        "preprocessing": shape.model_dump(exclude={"classes"})
        | {"units": "mV", "filter": config.filter.table(), "segmenter": config.segmenter.table()},
        "simulated_data": config.dataset.is_simulated(),
    }
