"""What a plugin must be, at each hook point. Importing this loads neither PyTorch nor Flower."""

from ecgfed_core.contracts.data import Dataset, Filter, NamedSplit, Partitioner, Segmenter
from ecgfed_core.contracts.federation import (
    SERVER,
    Address,
    Aggregator,
    Codec,
    Envelope,
    Fleet,
    Job,
    Runtime,
    Suspension,
    Transport,
)
from ecgfed_core.contracts.learning import Explainer, Input, Loss, LossFunction, Model, Shape
from ecgfed_core.contracts.plugin import (
    ANNOTATIONS,
    ATTENTION,
    PLAINTEXT_UPDATES,
    WHOLE_RECORD,
    Capability,
    Options,
    Plugin,
)
from ecgfed_core.contracts.privacy import Guard, Lesson, Plan, Privacy, Spend, Step

__all__ = [
    "ANNOTATIONS",
    "ATTENTION",
    "PLAINTEXT_UPDATES",
    "SERVER",
    "WHOLE_RECORD",
    "Address",
    "Aggregator",
    "Capability",
    "Codec",
    "Dataset",
    "Envelope",
    "Explainer",
    "Filter",
    "Fleet",
    "Guard",
    "Input",
    "Job",
    "Lesson",
    "Loss",
    "LossFunction",
    "Model",
    "NamedSplit",
    "Options",
    "Partitioner",
    "Plan",
    "Plugin",
    "Privacy",
    "Runtime",
    "Segmenter",
    "Shape",
    "Spend",
    "Step",
    "Suspension",
    "Transport",
]
