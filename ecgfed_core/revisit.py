"""The beats of a finished simulation, split as they were when it trained."""

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import Holding, deal_sites
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.memory import MEMORY, Memory
from ecgfed_core.observer import Observer
from ecgfed_core.runfolder import RunFolder


def reopen_data(folder: RunFolder, config: RunConfig, observer: Observer) -> tuple[Cohort, Holding]:
    """The cohort, and what all the sites together held of it."""
    cohort = load_cohort(config, observer)
    if fingerprints(folder) - {cohort.fingerprint}:
        raise EcgfedError(f"The data has changed since {folder.path} was trained. Restore it.")
    parts = (vars(holding).values() for holding in deal_sites(cohort, config).values())
    joined = (np.concatenate(rows) for rows in zip(*parts, strict=True))
    return cohort, Holding(*(rows[cohort.labels[rows] >= 0] for rows in joined))


def fingerprints(folder: RunFolder) -> set[str]:
    """Of the data that the sites in a run folder trained on."""
    return {Memory.load(path).data for path in folder.sites.glob(f"*/{MEMORY}")}
