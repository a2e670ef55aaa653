"""A finished run's model, and its examples, split as they were when it trained."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.config.own_model import Factory
from ecgfed_core.config.runfile import RunFile
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.recording import Floats
from ecgfed_core.data.split import HOLDING, Holding, deal_sites
from ecgfed_core.errors import EcgfedError, did_you_mean
from ecgfed_core.federation.site_state import SITE_STATE, SiteState, check_unchanged
from ecgfed_core.learning.trained import TrainedModel, read_model
from ecgfed_core.learning.weights import write_weights
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays
from ecgfed_core.store.folder import ADAPTED_MODEL, PREDICTIONS, RunFolder


def load_model(
    run: str | Path,
    *,
    site: str | None = None,
    used_by: str | None = None,
    model: str | Factory | None = None,
    plugins: Iterable[object] = (),
) -> TrainedModel:
    """The shared model of a run folder, on the CPU and in evaluation mode.

    `used_by` gives the model that this site uses: its adapted one, if its validation patients favour that.
    `site` gives its last local model, from before the last averaging.
    `model` is your own network, if it was passed to `run` or its file has moved.
    """
    folder = RunFolder(Path(run))
    path = folder.finished_model()
    if used_by is not None:
        if site is not None:
            raise EcgfedError("site and used_by name two different models. Give one of them.")
        path = _adapted_model(folder, used_by) or path
    trained = read_model(path, RunFile.stored(folder.config, Catalog(plugins), model))
    if site is not None:
        if (promise := trained.config.privacy.promise()) and promise.trusts_other_sites:
            raise EcgfedError(f"Under shared noise, {site} has no local model. Use the global one.")
        write_weights(trained.network, _local_weights(folder, site))
    return trained


def reopen_data(
    folder: RunFolder, config: RunConfig, observer: Observer, site: str | None = None
) -> tuple[Cohort, Holding]:
    """The cohort, and what one site or else all of them held of it."""
    if folder.folds.exists():
        raise EcgfedError(
            f"The final model of {folder.path} trained on every patient, so none is held out. "
            f"Give a fold, such as {folder.folds / '0'}."
        )
    cohort = load_cohort(config, observer, trained=True)
    check_unchanged(folder, cohort.fingerprint)
    noted = {path.parent.name: Holding(**load_arrays(path)[0]) for path in folder.sites.glob(f"*/{HOLDING}")}
    holdings = noted or deal_sites(cohort, config)
    holdings = {name: held for name, held in holdings.items() if site in (None, name)}
    if not all(_is_as_trained(folder.sites / name, held, cohort, config) for name, held in holdings.items()):
        raise EcgfedError(
            "This version of ecgfed finds other examples in the data than the one that trained "
            f"{folder.path}, so it cannot tell which were held out. Use that version, or train again."
        )
    parts = (vars(held).values() for held in holdings.values())
    joined = (np.concatenate(rows) for rows in zip(*parts, strict=True))
    return cohort, Holding(*(rows[cohort.labelled[rows]] for rows in joined))


def _is_as_trained(home: Path, held: Holding, cohort: Cohort, config: RunConfig) -> bool:
    if any(rows.max(initial=0) >= len(cohort.records) for rows in vars(held).values()):
        return False
    if (home / SITE_STATE).exists() and (digest := SiteState.load(home / SITE_STATE).holding):
        return digest == held.digest(cohort, config.split)
    if not (home / PREDICTIONS).exists():
        return True
    # Format 1 tells only which records were tested.
    tested, records = Predictions.load(home / PREDICTIONS).records, cohort.records[held.test]
    if config.split.by == "patient":
        return np.array_equal(np.sort(held.test), np.flatnonzero(np.isin(cohort.records, tested)))
    # With a label for each record, its rows were pooled, and nothing shows which they were.
    return np.array_equal(np.unique(records) if cohort.shape.unit == "record" else records, tested)


def _adapted_model(folder: RunFolder, site: str) -> Path | None:
    """None if the site uses the shared model. A final model left it no validation patients to choose with."""
    metrics, path = folder.read_metrics(), folder.sites / site / ADAPTED_MODEL
    if site not in metrics["sites"]:
        raise EcgfedError(f"{folder.path} has no site '{site}'. {did_you_mean(site, metrics['sites'])}")
    if "folds" in metrics or metrics["sites"][site].get("model") != "adapted":
        return None
    if not path.exists():
        raise EcgfedError(
            f"{path} is missing. An adapted model stays at its site: use that site's run folder."
        )
    return path


def _local_weights(folder: RunFolder, site: str) -> Floats:
    """A site's model as its own training last left it, before averaging."""
    folder = RunFolder(folder.final) if folder.folds.exists() else folder
    states = {path.parent.name: path for path in folder.sites.glob(f"*/{SITE_STATE}")}
    if site not in states:
        way_out = did_you_mean(site, states) if states else "Local models stay where they were trained."
        raise EcgfedError(f"{folder.sites} holds no site '{site}'. {way_out}")
    if not len(weights := SiteState.load(states[site]).weights):
        raise EcgfedError(f"{site} never trained in {folder.path}. Choose another site, or the global model.")
    return weights
