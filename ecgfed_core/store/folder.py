"""The folder that a run writes, and the rules that keep one from being overwritten."""

import json
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from platform import python_version
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from ecgfed_core.config import RunConfig
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.config.own_code import NETWORK_COPY, NetworkFile
from ecgfed_core.config.own_model import OwnModel
from ecgfed_core.config.plugin_files import digest_of
from ecgfed_core.config.runfile import CONFIG, STAMPS, RunFile, RunSpec
from ecgfed_core.config.tables import flatten, model_in, read_toml, with_model
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.split import HOLDING
from ecgfed_core.errors import EcgfedError
from ecgfed_core.storage import FORMAT, check_format, write_file

RUNS = Path("runs")
MODEL, PREDICTIONS = "model.safetensors", "test.safetensors"
ADAPTED_MODEL, ADAPTED_PREDICTIONS = "adapted.safetensors", "adapted_test.safetensors"
KEYS = "keys"
_VERSIONED = ("ecgfed", "torch", "flwr", "numpy", "scipy")
# Changing these between two halves of a run changes nothing about its result.
_FREE_ON_RESUME = (
    "description",
    "runtime",
    "explainer",
    "report",
    "baselines",
    "external_test",
    "final_model",
    "tensorboard",
    "plugin_files",
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / CONFIG
        self.model = path / MODEL
        self.history = path / "history.csv"
        self.histograms = path / "histograms.safetensors"
        self.metrics = path / "metrics.json"  # Written last: it marks the run as finished.
        self.server = path / "server"
        self.checkpoint = self.server / "checkpoint.json"
        self.members = self.server / "members.json"  # Real sites have consented, and may have paid.
        self.summary = self.server / "summary.json"
        self.sites = path / "sites"
        self.network = path / NETWORK_COPY
        self.folds = path / "folds"
        self.final = path / "final"
        self.external = path / "external"
        self.record_notes = path / "records.csv"

    @property
    def run_id(self) -> str:
        return str(read_toml(self.config)["run_id"])

    @property
    def parts(self) -> list[RunFolder]:
        """The runs within this one: its folds, its final model, and one for each site that was left out."""
        paths = [*sorted(self.folds.glob("*")), self.final, *sorted(self.external.glob("*"))]
        return [RunFolder(path) for path in paths if path.is_dir()]

    def holds_a_run(self) -> bool:
        return self.config.is_file() and "run_id" in read_toml(self.config)

    def read_metrics(self) -> dict[str, Any]:
        if not self.holds_a_run():
            raise EcgfedError(f"{self.path} is not a run folder. Give the path that 'ecgfed run' printed.")
        if not self.metrics.exists():
            if any(self.sites.glob(f"*/{HOLDING}")):
                raise EcgfedError(f"{self.path} is unfinished. Start 'ecgfed site' again, with its server.")
            raise EcgfedError(f"{self.path} is unfinished. Finish it with 'ecgfed run {self.path} --resume'.")
        try:
            metrics: dict[str, Any] = json.loads(self.metrics.read_bytes())
        except ValueError as error:
            raise EcgfedError(f"{self.metrics} is damaged ({error}). Mend it with --resume.") from None
        check_format(self.metrics, metrics.get("format"))
        return metrics

    def predictions_at(self, site: str, adapted: bool) -> Predictions:
        """On that site's test patients, of its adapted model or else of the shared one."""
        return Predictions.load(self.sites / site / (ADAPTED_PREDICTIONS if adapted else PREDICTIONS))

    def finished_model(self) -> Path:
        if "folds" in (metrics := self.read_metrics()) and "final_model" not in metrics:
            way_out = f", or add a final model with 'ecgfed run {self.path} --resume --set final_model=true'"
            raise EcgfedError(
                f"{self.path} has a model for each fold. Give one, such as {self.folds / '0'}"
                f"{'' if metrics['privacy'] else way_out}."
            )
        if not (self.model.exists() or self.sites.exists() or self.folds.exists()):
            raise EcgfedError(
                f"{self.path} holds no model: its server could not read one. Use a site's folder."
            )
        return self.model

    @contextmanager
    def claim(self, config: RunConfig, resume: bool) -> Iterator[None]:
        """Hold the folder for one run, creating it if need be."""
        self._check(config, resume)
        created = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise EcgfedError(
                f"Another process is running in {self.path}. Wait for it, or stop it."
            ) from None
        try:
            self._check(config, resume)
            for partial in self.path.rglob(".*.partial"):
                partial.unlink()
            if fresh := not self.config.exists():
                self.write_config(config, secrets.token_hex(8))
            try:
                yield
            except Exception:
                # A run that failed before its first round was saved must not block the next try.
                if fresh and not self.members.exists() and not any(self.path.rglob(self.checkpoint.name)):
                    own = [self.config, self.server, self.sites, self.folds, self.record_notes, self.history]
                    for path in [self.path] if created else [*own, self.network]:
                        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
                raise
        finally:
            lock.release()

    def write_config(self, config: RunConfig, run_id: str) -> None:
        versions = {"python": python_version()} | {name: version(name) for name in _VERSIONED}
        versions |= {"plugin_files": digest_of(config.plugin_files)} if config.plugin_files else {}
        stamped = {"format": FORMAT, "run_id": run_id, **config.table(), "versions": versions}
        write_file(self.config, tomli_w.dumps(stamped).encode())
        self.keep_network(config)

    def keep_network(self, config: RunConfig) -> None:
        if isinstance(config.model, OwnModel) and isinstance(
            code := config.model.network.source, NetworkFile
        ):
            code.copy_to(self.network)

    def differences(self, config: RunConfig) -> list[str]:
        """The keys in which `config` is not the run that this folder holds."""
        table, catalog = read_toml(self.config), Catalog()
        catalog.adopt(config.plugins)
        # Data and a user's own network may move: each is known by its content.
        free = ["dataset.path"]
        own, attribute = config.model, config.model.name.rpartition(":")[2]
        if isinstance(own, OwnModel) and str(model_in(table)).endswith(f":{attribute}"):
            table = with_model(table, own.network.name)
            free += ["model.sha256"]
        # Through today's plugins, so that an option added since the run began has its default.
        with suppress(EcgfedError):
            table = (
                RunFile.of({key: table[key] for key in table if key not in STAMPS}, "", catalog)
                .assemble()
                .table()
            )
        stored, wanted = essentials(table), essentials(config.table())
        return [key for key in stored | wanted if stored.get(key) != wanted.get(key) and key not in free]

    def edited_code(self, config: RunConfig) -> str | None:
        """Which of the user's own code, if any, was edited after the run began."""
        table = read_toml(self.config)
        stored = table.get("versions", {}).get("plugin_files")
        if stored and config.plugin_files and stored != digest_of(config.plugin_files):
            return "plugin file"
        if isinstance(config.model, OwnModel) and table["model"].get("sha256") != config.model.sha256:
            return "network's code"
        return None

    def check_config_is_whole(self) -> None:
        """Cut short, it can still be valid, and defaults would stand in for what it lost."""
        begun = self.checkpoint.exists() or any(self.folds.glob(f"*/server/{self.checkpoint.name}"))
        if begun and self.config.is_file() and "versions" not in read_toml(self.config):  # The last table.
            raise EcgfedError(f"{self.config} is cut short. Restore it from a copy, or start anew.")

    def _check(self, config: RunConfig, resume: bool) -> None:
        self.check_config_is_whole()
        if self.holds_a_run():
            if not resume:
                raise EcgfedError(f"{self.path} already holds a run. Choose another --out, or add --resume.")
            if changed := self.differences(config):
                raise EcgfedError(
                    f"{self.path} holds a run with another {', '.join(changed)}. "
                    f"Continue that one with 'ecgfed run {self.path} --resume', or choose another --out."
                )
        elif self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise EcgfedError(f"{self.path} is in use and holds no run. Choose a new or empty --out.")


def choose_folder(spec: RunSpec, config: RunConfig, resume: bool) -> RunFolder:
    """Without `--out`: a new folder under runs/ or, to resume, the latest that holds this run."""
    if isinstance(spec, Mapping):
        name = "run"
    else:
        given = RunFolder(Path(spec).parent if Path(spec).name == CONFIG else Path(spec))
        given.check_config_is_whole()
        if resume and given.holds_a_run():
            return given
        name = Path(spec).stem
    if resume:
        earlier = [
            path for path in RUNS.glob("*") if re.fullmatch(rf"{re.escape(name)}-\d{{8}}-[\d-]+", path.name)
        ]
        for folder in map(RunFolder, sorted(earlier, reverse=True)):
            if folder.holds_a_run() and not folder.differences(config):
                return folder
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (RUNS / (f"{stem}-{attempt}" if attempt > 1 else stem) for attempt in count(1))
    return RunFolder(next(path for path in paths if not path.exists()))


def essentials(table: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key, the settings of a resolved run that bear on its result."""
    kept = {key: value for key, value in table.items() if key not in (*STAMPS, *_FREE_ON_RESUME)}
    layers = {layer["name"]: {k: v for k, v in layer.items() if k != "name"} for layer in kept["transport"]}
    return dict(flatten(kept | {"transport": layers})) | {"transport": list(layers)}
