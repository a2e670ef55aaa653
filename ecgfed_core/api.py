"""A whole run as one call."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ecgfed_core.catalog import Catalog
from ecgfed_core.config import RunConfig
from ecgfed_core.console import showing_progress
from ecgfed_core.contracts import Job
from ecgfed_core.errors import EcgfedError
from ecgfed_core.observer import Observer
from ecgfed_core.runfile import RunSpec, load_config
from ecgfed_core.runfolder import RunFolder, choose_folder


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, and what `config.toml` and `metrics.json` there hold."""

    folder: Path
    config: RunConfig
    metrics: dict[str, Any]


def run(
    spec: RunSpec,
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> Result:
    """Train the run that `spec` names: a registry run, a run file, a run folder or a mapping.

    `overrides` maps dotted keys to values, as `--set` does. `plugins` are modules or objects with
    hooks, used beside the installed ones. Progress goes to stderr unless an `observer` is given;
    a plain `Observer()` is silent.
    """
    config = load_config(spec, data=data, overrides=overrides, catalog=Catalog(plugins))
    check_installed(config)
    folder = RunFolder(Path(out).expanduser()) if out is not None else choose_folder(spec, config, resume)
    with folder.claim(config, resume), nullcontext(observer) if observer else showing_progress() as watcher:
        if not folder.metrics.exists():
            _train(Job(config, folder, watcher))
    return Result(folder.path, config, folder.read_metrics())


def check_installed(config: RunConfig) -> None:
    """Apart from validation, since reading a finished run needs none of the extras that trained it."""
    for plugin in config.plugins:
        for module, extra in plugin.extras.items():
            if find_spec(module) is None:
                raise EcgfedError(
                    f"{plugin.title} needs the '{extra}' extra. "
                    f"In the ecgfed checkout, run: pip install '.[{extra}]' (or anywhere: pip install {module})"
                )


def _train(job: Job) -> None:
    with job.config.runtime.start(job) as fleet:
        # Imported here so that a runtime's workers can start while PyTorch and Flower load.
        from ecgfed_core.federation.apps import serve

        serve(job, fleet)
