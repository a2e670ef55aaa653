"""Whether outside data holds records that a model trained on."""

from ecgfed_core import Cohort, EcgfedError, Observer, RunConfig, RunFolder, reopen_data, site_states
from ecgfed_plugins.shared.files import without_downloads

CANNOT_TELL = "It cannot be told whether any of these records were in training"


class _ProgressOnly(Observer):
    """Notes on the run's own data would pass for notes on the outside data."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def progress(self, task: str, done: float, total: float) -> None:
        self._observer.progress(task, done, total)


def overlap_notes(folder: RunFolder, config: RunConfig, cohort: Cohort, observer: Observer) -> list[str]:
    """`config` is the run's own, and `cohort` the outside data."""
    if not (states := site_states(folder)):
        return [f"{CANNOT_TELL}, since the run folder holds no site's state."]
    if all(state.signatures is not None for state in states):
        trained_on = {signature for state in states for signature in state.signatures or ()}
    else:
        try:
            with without_downloads():
                own, held = reopen_data(folder, config, _ProgressOnly(observer))
        except EcgfedError, OSError:
            return [f"{CANNOT_TELL}, since the run's own data is not at hand as it was."]
        trained_on = {own.record_signatures[record] for record in set(own.records[held.train].tolist())}
    if not (seen := sum(signature in trained_on for signature in cohort.record_signatures)):
        return []
    return [f"{seen} of these {len(cohort.record_names)} records were in training, so the scores flatter."]
