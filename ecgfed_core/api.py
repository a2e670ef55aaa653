"""A whole run as one call."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecgfed_core.config import RunConfig
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.config.own_model import Factory
from ecgfed_core.config.runfile import RunSpec, load_config
from ecgfed_core.console import showing_progress
from ecgfed_core.contracts import Job, Plugin
from ecgfed_core.contracts.federation import EVERYONE
from ecgfed_core.data.pipeline import fingerprint_of
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.site_state import SITE_STATE, check_unchanged
from ecgfed_core.observer import Observer
from ecgfed_core.storage import write_json
from ecgfed_core.store.folder import RunFolder, choose_folder
from ecgfed_core.store.results import metrics_of_run, pool_folds

if TYPE_CHECKING:
    import pandas as pd

NO_FINAL_MODEL = (
    "A private cross-validation has no final model, which would spend epsilon once more. "
    'For one, run again with split.folds = "none".'
)


@dataclass(frozen=True)
class Result:
    """A finished run: its folder, and what `config.toml` and `metrics.json` there hold."""

    folder: Path
    config: RunConfig
    metrics: dict[str, Any]

    @property
    def history(self) -> pd.DataFrame:
        """history.csv. Under cross-validation, that of every fold, with a `fold` column."""
        import pandas as pd

        def read(folder: Path) -> pd.DataFrame:
            # A site may be called "007" or "NA".
            return pd.read_csv(
                RunFolder(folder).history, dtype={"site": str}, keep_default_na=False, na_values=""
            )

        folds = (RunFolder(self.folder).folds / str(n) for n in range(len(self.metrics.get("folds", ()))))
        parts = [read(fold).assign(fold=number) for number, fold in enumerate(folds)]
        return pd.concat(parts, ignore_index=True) if parts else read(self.folder)

    @property
    def scores(self) -> pd.DataFrame:
        """Test scores, indexed by site and by output. "all" stands for every site, and for every output."""
        import pandas as pd

        tests = {EVERYONE: self.metrics["test"]} | {
            name: own["test"] for name, own in self.metrics["sites"].items()
        }
        rows = {
            (site, output): {
                key: value for key, value in row.items() if not isinstance(value, str | list | dict)
            }
            for site, test in tests.items()
            for output, row in ({EVERYONE: test, **test.get("per_class", {})} if test else {}).items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis(["site", "output"])
        return table.drop(columns="intervals", errors="ignore")


def run(
    spec: RunSpec,
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    model: str | Factory | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> Result:
    """Train the run that `spec` names: a registry run, a run file, a run folder or a mapping.

    `overrides` maps dotted keys to values, as `--set` does. `model` is a model's name, or a network of your
    own: a class or function that takes `shape`. `plugins` are modules or objects with hooks, used beside the
    installed ones. Progress goes to stderr unless an `observer` is given; a plain `Observer()` is silent.
    """
    catalog = Catalog(plugins)
    config = load_config(spec, data=data, overrides=overrides, model=model, catalog=catalog)
    folder = RunFolder(Path(out).expanduser()) if out is not None else choose_folder(spec, config, resume)
    return carry_out(config, folder, resume, catalog, observer)


def carry_out(
    config: RunConfig, folder: RunFolder, resume: bool, catalog: Catalog, observer: Observer | None = None
) -> Result:
    """Train a run that is already resolved."""
    check_installed(config.plugins)
    if config.tensorboard:
        check_extra("'tensorboard = true'", {"tensorboard": "tensorboard"})
    if config.init_from and not resume:
        RunFolder(Path(config.init_from)).finished_model()
    with nullcontext(observer) if observer else showing_progress() as watcher:
        job = Job(config, folder, watcher, on_round=catalog.round_finished)
        _complete(job, resume)
        catalog.run_finished(job)
    return Result(folder.path, config, folder.read_metrics())


def check_installed(plugins: Iterable[Plugin]) -> None:
    """Apart from validation, since reading a finished run needs none of the extras that trained it."""
    for plugin in plugins:
        check_extra(plugin.title, plugin.extras)


def check_extra(user: str, extras: Mapping[str, str]) -> None:
    if missing := [module for module in extras if find_spec(module) is None]:
        extra = extras[missing[0]]
        raise EcgfedError(
            f"{user} needs the '{extra}' extra. Run pip install '.[{extra}]' in the ecgfed checkout, "
            f"or pip install {' '.join(missing)}."
        )


def _mend(job: Job) -> bool:
    from ecgfed_core.federation.mending import mend  # It brings in PyTorch.

    return mend(job.folder, job.config, job.observer)


def _complete(job: Job, resume: bool) -> None:
    config, folder, split = job.config, job.folder, job.config.split
    with folder.claim(config, resume):
        if edited := folder.edited_code(config):
            if folder.metrics.exists():
                raise EcgfedError(
                    f"{folder.path} was trained before its {edited} changed. Choose another --out."
                )
            job.observer.note(f"The {edited} has changed, so this run's rounds are of two versions of it.")
        if not folder.metrics.exists():
            folder.keep_network(config)
        if any(folder.path.rglob(SITE_STATE)):
            check_unchanged(folder, fingerprint_of(config.dataset.sources(job.observer)))
        stored = folder.read_metrics() if not (resume and _mend(job)) and folder.metrics.exists() else None
        if stored and all(site["test"] for site in stored["sites"].values()):
            metrics = stored
        else:
            metrics = _cross_validate(job) if split.folds and split.fold is None else _federate(job)
        if "folds" in metrics and config.final_model and "final_model" not in metrics:
            metrics = metrics | _final_model(job, metrics)
        if config.external_test and not split.leave_out:
            metrics = metrics | _leave_each_out(job, metrics)
        if metrics != stored:
            write_json(folder.metrics, metrics)


def _federate(job: Job) -> dict[str, Any]:
    with job.config.runtime.start(job) as fleet:
        # Imported here so that a runtime's workers can start while PyTorch and Flower load.
        from ecgfed_core.federation.apps import serve

        serve(job, fleet)
    return metrics_of_run(job.folder, job.config, job.config.shape)


def _complete_part(job: Job, path: Path, config: RunConfig, external_test: bool = False) -> RunFolder:
    """A run within the run, which is resumed like any other."""
    folder, config = RunFolder(path), config.model_copy(update={"external_test": external_test})
    _complete(Job(config, folder, job.observer, on_round=job.on_round), resume=True)
    return folder


def _cross_validate(job: Job) -> dict[str, Any]:
    folds, count = [], job.config.split.folds or 0
    for number in range(count):
        job.observer.progress("Folds", number, count)
        folds.append(_complete_part(job, job.folder.folds / str(number), job.config.with_split(fold=number)))
    job.observer.progress("Folds", count, count)
    return pool_folds(job.folder, folds, job.config)


def _final_model(job: Job, metrics: Mapping[str, Any]) -> dict[str, Any]:
    from ecgfed_core.store.final_model import save_final_model  # It brings in PyTorch.

    config = job.config
    if config.privacy.promise():
        return {"notes": list(dict.fromkeys([*metrics["notes"], NO_FINAL_MODEL]))}
    job.observer.note("Training the final model on all patients.")
    everyone = config.with_split(folds=None, test=0.0, validation=0.0)
    seconds = _complete_part(job, job.folder.final, everyone).read_metrics()["seconds"]
    tuned = {"tuned": save_final_model(job.folder, config)}
    found = config.task.findings({**metrics, **tuned}, config.shape)
    notes = [f"Final model: {note}" for note in found.pop("notes", [])]
    # What the folds achieved is in the metrics already, and is no finding about this model.
    found = {key: value for key, value in found.items() if key not in metrics}
    return {
        "final_model": found | tuned | {"seconds": seconds},
        "notes": metrics["notes"] + notes,
        "seconds": metrics["seconds"] + seconds,
    }


def _leave_each_out(job: Job, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A site that missed its test has None, and gets it on resuming."""
    config, external = job.config, dict(metrics.get("external", {}))
    due = [site for site in metrics["sites"] if not external.get(site, {}).get("test")]
    for done, site in enumerate(due):
        job.observer.progress("Sites left out", done, len(due))
        # Real sites stay for as long as a run says that another follows.
        more = site != due[-1]
        own = _complete_part(job, job.folder.external / site, config.leaving_out(site), more).read_metrics()
        external[site] = {"test": own["sites"][site]["test"] and own["test"], "seconds": own["seconds"]}
        job.observer.progress("Sites left out", done + 1, len(due))
    return {"external": external}
