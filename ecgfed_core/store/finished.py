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
from ecgfed_core.store.folder import PREDICTIONS, RunFolder


def load_model(
    run: str | Path,
    *,
    site: str | None = None,
    model: str | Factory | None = None,
    plugins: Iterable[object] = (),
) -> TrainedModel:
    """The final model of a run folder, or a site's last local one, on the CPU and in evaluation mode.

    `model` is your own network, if it was passed to `run` or its file has moved.
    """
    folder = RunFolder(Path(run))
    path = folder.finished_model()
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


def _local_weights(folder: RunFolder, site: str) -> Floats:
    """A site's model as its own training last left it, before averaging."""
    states = {path.parent.name: path for path in folder.sites.glob(f"*/{SITE_STATE}")}
    if site not in states:
        way_out = did_you_mean(site, states) if states else "Local models stay where they were trained."
        raise EcgfedError(f"{folder.sites} holds no site '{site}'. {way_out}")
    if not len(weights := SiteState.load(states[site]).weights):
        raise EcgfedError(f"{site} never trained in {folder.path}. Choose another site, or the global model.")
    return weights
