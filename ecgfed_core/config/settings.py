"""The keys of a run file that name no plugin."""

from math import cos, pi
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ecgfed_core.contracts import FULL_BATCH, Options
from ecgfed_core.data.leads import lead_name

# All of torch.optim that can step on one dense gradient. Listing them spares importing it.
Optimizer = Literal[
    "adam",
    "adamw",
    "sgd",
    "adadelta",
    "adafactor",
    "adagrad",
    "adamax",
    "asgd",
    "muon",
    "nadam",
    "radam",
    "rmsprop",
    "rprop",
]


class Split(Options):
    by: Literal["patient", "beat"] = Field("patient", description="What is kept whole.")
    validation: float = Field(0.1, ge=0, lt=1, description="Share that each site keeps for validation.")
    test: float = Field(0.2, ge=0, lt=1, description="Share that each site keeps for the test.")
    named: str | None = Field(None, description="A dataset's own split; it replaces 'test'.")
    folds: int | None = Field(None, ge=2, le=100, description="Cross-validate; it replaces 'test'.")
    fold: int | None = Field(None, ge=0, description="Run this fold alone, counted from 0.")
    leave_out: str | None = Field(
        None, description="A site that does not train; all its patients are the test."
    )
    tune_on: Literal["validation", "training"] = Field(
        "validation", description="Whose scores set thresholds; training includes validation."
    )

    @property
    def has_tuning_data(self) -> bool:
        return self.validation > 0 or self.tune_on == "training"

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        if self.named and self.folds:
            raise ValueError("give named or folds, not both")
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError("fold must be below folds")
        if self.leave_out and self.folds:
            raise ValueError("give leave_out or folds, not both")
        if self.named and self.by != "patient":
            raise ValueError('a named split keeps records whole, so it needs by = "patient"')
        return self


class Train(Options):
    epochs: int = Field(1, ge=1, description="Passes over a site's data in each round.")
    batch_size: int | Literal["all"] = Field(32, description='Examples in a step, or "all".')
    optimizer: Optimizer = Field("adam", description="From torch.optim; started afresh in each round.")
    optimizer_options: dict[str, Any] = Field({}, description="Further arguments of the optimizer.")
    learning_rate: float = Field(0.001, gt=0, description="At the start.")
    momentum: float = Field(0.9, ge=0, lt=1, description="The optimizer's momentum, or its first beta.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled under Adam, L2 under SGD.")
    schedule: Literal["constant", "exponential", "step", "cosine"] = Field(
        "constant", description="Cosine falls to 0 step by step; the others change by round."
    )
    decay: float = Field(0.9, gt=0, le=1, description="The factor of each round, or of each milestone.")
    milestones: list[int] = Field([], description="The rounds in which a step schedule decays.")
    warmup: float = Field(0.0, ge=0, le=1, description="Share of the run in which the rate rises from 0.")
    clip_norm: float | None = Field(None, gt=0, description="Largest norm of a batch's gradient.")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="auto: bf16 where it is faster.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto: CUDA when present.")
    threads: int = Field(1, ge=1, le=256, description="CPU threads of one site; rounding depends on it.")

    @field_validator("batch_size", mode="before")
    @classmethod
    def _a_size(cls, size: Any) -> Any:
        if size != "all" and not (type(size) is int and size >= 1):
            raise ValueError(f'this should be a whole number from 1, or "all", not {size!r}')
        return size

    @property
    def batch(self) -> int:
        return FULL_BATCH if self.batch_size == "all" else self.batch_size

    @model_validator(mode="after")
    def _steps_have_milestones(self) -> Self:
        if self.schedule == "step" and not self.milestones:
            raise ValueError('schedule = "step" needs milestones, such as [30, 40]')
        if self.schedule != "step" and self.milestones:
            raise ValueError('milestones need schedule = "step"; else set milestones = []')
        return self

    def rate_in(self, round_number: int, rounds: int = 1, done: float = 0.0) -> float:
        """The learning rate once that share of the round is done."""
        progress = (round_number - 1 + done) / rounds
        if self.schedule == "cosine":
            factor = (1 + cos(pi * progress)) / 2
        elif self.schedule == "exponential":
            factor = self.decay ** (round_number - 1)
        else:
            factor = self.decay ** sum(round_number >= start for start in self.milestones)
        return self.learning_rate * factor * (progress / self.warmup if progress < self.warmup else 1)


class Settings(Options):
    description: str = Field("", description="Shown by 'ecgfed runs'.")
    seed: int = Field(0, ge=0, lt=2**63, description="Decides the deal, the split and the training.")
    rounds: int = Field(10, ge=0, le=100_000, description="Rounds of training; 0 scores the untrained model.")
    leads: list[str] | None = Field(None, min_length=1, description="By name; else the dataset's choice.")
    rate: float = Field(360.0, ge=50, le=2000, description="In Hz; every recording is brought to it.")
    init_from: str | None = Field(None, description="A run folder whose model this run starts from.")
    freeze: bool | list[str] = Field(False, description="Layers that do not train; true is all but the head.")
    average_last: float = Field(
        0.0, ge=0, le=1, description="The final model is the mean over this share of the last rounds."
    )
    adapt: bool = Field(True, description="Each site trains the final model on, and keeps that if better.")
    report: bool = Field(True, description="Write the run's report when it ends.")
    baselines: bool = Field(False, description="Also train each site alone, and all data pooled.")
    external_test: bool = Field(False, description="Also leave each site out in turn, and test on it.")
    final_model: bool = Field(True, description="After cross-validation, train one model on all patients.")
    tensorboard: bool = Field(False, description="Write each round's figures for TensorBoard.")
    plugin_files: list[str] | None = Field(None, description="Python files whose plugins this run may name.")
    split: Split = Field(default_factory=Split)
    train: Train = Field(default_factory=Train)

    @property
    def averaged_rounds(self) -> range:
        return range(self.rounds + 1 - round(self.average_last * self.rounds), self.rounds + 1)

    @field_validator("freeze", mode="before")
    @classmethod
    def _layers(cls, freeze: Any) -> Any:
        layers = [freeze] if isinstance(freeze, str) else freeze
        if not (type(layers) is bool or (type(layers) is list and all(type(own) is str for own in layers))):
            raise ValueError(f"this should be true, false or a list of layers' names, not {freeze!r}")
        return layers

    @field_validator("leads")
    @classmethod
    def _standard_names(cls, leads: list[str] | None) -> list[str] | None:
        names = leads and [lead_name(lead) for lead in leads]
        if names and len(set(names)) < len(names):
            raise ValueError("a lead is named twice")
        return names
