"""Before a run is resumed: mend each damaged file from sound ones, or say which cannot be, and what to do."""

import csv
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import PLAINTEXT_UPDATES, SERVER
from ecgfed_core.errors import EcgfedError
from ecgfed_core.federation.checkpoint import Checkpoint
from ecgfed_core.federation.history import History
from ecgfed_core.federation.link import Link
from ecgfed_core.federation.replica import FILE as REPLICA
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays, write_file
from ecgfed_core.store.folder import ADAPTED_MODEL, ADAPTED_PREDICTIONS, KEYS, MODEL, PREDICTIONS, RunFolder


def mend(folder: RunFolder, config: RunConfig, observer: Observer) -> bool:
    """Whether the run's results must be written again, even if it had finished."""
    stale = _mend(folder, config, observer)
    for path in stale:
        observer.note(f"{path} is damaged or missing, and will be written again.")
    return any([stale, *(_mend(part, config, observer) for part in folder.parts)])


def _mend(folder: RunFolder, config: RunConfig, observer: Observer) -> list[Path]:
    """The results that finishing the run once more will replace."""
    stale = [path for path in (folder.metrics, folder.histograms, folder.summary) if _is_damaged(path)]
    if _is_damaged(folder.members):
        raise _beyond_mending(folder.members)
    if folder.folds.exists():
        lost = folder.final.exists() and folder.metrics.exists() and not _is_whole(folder.model)
        return stale + [folder.model] * lost
    if not folder.checkpoint.exists():
        _check_without_checkpoint(folder, stale)
        return stale
    state = Checkpoint.load(folder.checkpoint)
    if (history := History.of(folder.history, config.task)).lacks(state.settled_bytes, state.recent):
        if state.round > 1 and not folder.history.exists():
            state.notes.append(f"history.csv was lost, and begins at round {state.round}.")
        state.settled_bytes = history.write(state.settled_bytes, [], state.recent)
        state.save(folder.checkpoint)
        observer.note(f"{folder.history} was cut short or missing, and now ends with the last saved round.")
    _mend_replicas(folder, config, state, observer)
    if _lacks_notes(folder):
        stale.append(folder.record_notes)
    homes = {site: folder.sites / site for site in state.members if (folder.sites / site).exists()}
    if homes and folder.metrics.exists():
        _check_keys(folder, config, homes | {SERVER: folder.server})
    expected = folder.metrics.exists() and (homes or not config.rules_out(PLAINTEXT_UPDATES))
    if _is_damaged(folder.model) or (expected and not folder.model.exists()):
        if not homes and not (folder.server / REPLICA).exists():
            raise _beyond_mending(folder.model)
        folder.model.unlink(missing_ok=True)
        stale.append(folder.model)
    for site, home in homes.items():
        adaptation = state.final[site].adaptation if site in state.final else None
        names = [
            MODEL,
            PREDICTIONS,
            *(ADAPTED_MODEL, ADAPTED_PREDICTIONS) * bool(adaptation and adaptation.test),
        ]
        gone = [home / name for name in names if not _is_whole(home / name)]
        if gone and state.members[site].applied == config.rounds:
            stale += gone
            # Asked once more for its final counts, the site writes them all.
            state.final.pop(site, None)
            state.save(folder.checkpoint)
    return stale


def _check_without_checkpoint(folder: RunFolder, stale: list[Path]) -> None:
    """A finished run needs no checkpoint while its results are whole, and a run in round 1 has none yet."""
    for path in [*stale, *filter(_is_damaged, [folder.model])]:
        raise _beyond_mending(path)
    if not folder.metrics.exists() and any(_round_of(path) > 0 for path in folder.sites.glob(f"*/{REPLICA}")):
        raise _beyond_mending(folder.checkpoint)


def _check_keys(folder: RunFolder, config: RunConfig, homes: Mapping[str, Path]) -> None:
    """A transport names a damaged key as it opens it. A finished run's keys may well have been deleted."""
    for party, home in homes.items():
        with suppress(FileNotFoundError):
            Link(config.transport, folder.run_id, party, home / KEYS)


def _mend_replicas(folder: RunFolder, config: RunConfig, state: Checkpoint, observer: Observer) -> None:
    """Every party's copy of the global model is the same at each round, so a recent one can stand in."""
    # The round that each copy must have reached. The server's may be one behind its checkpoint.
    due = {folder.sites / site / REPLICA: member.applied for site, member in state.members.items()}
    if not config.rules_out(PLAINTEXT_UPDATES):
        due[folder.server / REPLICA] = state.round - 1 if state.round > 1 else -1
    rounds = {path: _round_of(path) for path in due if path.parent.exists()}
    for path in (path for path in rounds if _is_damaged(path) or rounds[path] < due[path]):
        newest = max(rounds, key=rounds.__getitem__)
        if rounds[newest] < max(due[path], 0):
            raise _beyond_mending(path)
        write_file(path, newest.read_bytes())
        observer.note(f"{path} was damaged or missing, and is now a copy of {newest}.")


def _round_of(replica: Path) -> int:
    return int(load_arrays(replica)[1]["round"]) if _is_whole(replica) else -1


def _lacks_notes(folder: RunFolder) -> bool:
    """Whether `records.csv` ends in the middle of a line, or has fewer than the finished run counted."""
    if not (folder.record_notes.exists() and _is_whole(folder.metrics)):
        return False
    counted = folder.read_metrics().get("records") or {}
    text = folder.record_notes.read_bytes().decode(errors="replace")
    rows = sum(1 for _ in csv.DictReader(io.StringIO(text, newline="")))
    return not text.endswith("\n") or rows < sum(sum(counts.values()) for counts in counted.values())


def _is_whole(path: Path) -> bool:
    """For JSON and safetensors files. Neither opens once it is cut short."""
    with suppress(FileNotFoundError, SafetensorError, ValueError):
        if path.suffix == ".json":
            return isinstance(json.loads(path.read_bytes()), dict)
        with safe_open(path, "numpy"):
            return True
    return False


def _is_damaged(path: Path) -> bool:
    return path.exists() and not _is_whole(path)


def _beyond_mending(path: Path) -> EcgfedError:
    return EcgfedError(
        f"{path} is damaged or missing, and nothing in the run's folder can replace it. "
        "Restore it from a copy, or start anew with another --out."
    )
