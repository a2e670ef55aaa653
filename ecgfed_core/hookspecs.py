"""The hooks. Each `register_` hook fires once, when a catalog of plugins is built.

Its implementation calls `register` with each plugin class that it brings, and imports nothing heavy.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pluggy

from ecgfed_core import contracts

hookspec = pluggy.HookspecMarker("ecgfed")
hookimpl = pluggy.HookimplMarker("ecgfed")


@hookspec
def register_tasks(register: Callable[[type[contracts.Task]], None]) -> None:
    """What is learnt: examples, targets, scores and answers."""


@hookspec
def register_datasets(register: Callable[[type[contracts.Dataset]], None]) -> None:
    """Which recordings, patients and labels."""


@hookspec
def register_filters(register: Callable[[type[contracts.Filter]], None]) -> None:
    """How a signal is cleaned."""


@hookspec
def register_segmenters(register: Callable[[type[contracts.Segmenter]], None]) -> None:
    """How a recording becomes beats."""


@hookspec
def register_partitioners(register: Callable[[type[contracts.Partitioner]], None]) -> None:
    """Who holds what, in a simulation."""


@hookspec
def register_models(register: Callable[[type[contracts.Model]], None]) -> None:
    """The network."""


@hookspec
def register_losses(register: Callable[[type[contracts.Loss]], None]) -> None:
    """The objective."""


@hookspec
def register_privacy(register: Callable[[type[contracts.Privacy]], None]) -> None:
    """How a site's steps are clipped, noised and accounted."""


@hookspec
def register_aggregators(register: Callable[[type[contracts.Aggregator]], None]) -> None:
    """Who takes part, and how updates combine."""


@hookspec
def register_suspensions(register: Callable[[type[contracts.Suspension]], None]) -> None:
    """When a site's updates are set aside."""


@hookspec
def register_transports(register: Callable[[type[contracts.Transport]], None]) -> None:
    """What crosses the wire."""


@hookspec
def register_explainers(register: Callable[[type[contracts.Explainer]], None]) -> None:
    """Why the model said so."""


@hookspec
def register_runtimes(register: Callable[[type[contracts.Runtime]], None]) -> None:
    """Where sites run."""


@hookspec
def register_commands(register: Callable[[Callable[..., None]], None]) -> None:
    """Further CLI commands: functions in Typer's style, each named as its command is."""


@hookspec
def round_finished(job: contracts.Job, number: int, rows: Sequence[Mapping[str, Any]]) -> None:
    """Fires at the server once a round is saved and its model is scored, which is during the next round.

    `rows` are that round's lines of history.csv. Under cross-validation, `job` is the fold's. An exception
    is shown to the user, and does not fail the run.
    """


@hookspec
def run_finished(job: contracts.Job) -> None:
    """Fires once `job.folder` holds the whole result, also on resuming a finished run, and for no fold.

    An exception is shown to the user, and neither fails the run nor stops other implementations.
    """
