"""The messages around a run: joining it, sharing its keys, and leaving. All are sealed with `rsa4096`."""

import hashlib
import json
from collections.abc import Collection
from importlib.metadata import entry_points, version
from pathlib import Path, PurePosixPath

from pydantic import Field

from ecgfed_core import EcgfedError, RefusedMessageError, RunConfig, write_file
from ecgfed_core.contracts import Options, Statistics
from ecgfed_plugins.commands.deploy.rules import MODEL_POINTS, SITE_POINTS, SITE_SETTINGS

# Flower's message types. A run's own are "query" and "train".
INVITE, MAKE_KEYS, TAKE_KEYS, LEAVE = "query.invite", "query.make_keys", "query.take_keys", "query.leave"
# Each of these is one exchange, outside any run.
SURVEY, DRY_RUN, EVALUATE = "query.survey", "query.dry_run", "query.evaluate"
SENT_KEYS = (*SITE_SETTINGS, *SITE_POINTS, "dataset")
MODEL_KEYS = ("leads", "rate", *MODEL_POINTS, "dataset")
# Options of the task, which older invitations hold outside its table.
OLDER_KEYS = ("classes", "prior_correction", "operating_point")


class RefusalError(EcgfedError):
    """Why a site will not take part. This text alone may leave it, so it never quotes the site's files.

    In a private run it does not depend on them either.
    """


class Invitation(Options):
    """Every release must read this, if only to name a difference in `versions`. `run` is a table in JSON."""

    versions: dict[str, str]
    run: str
    sites: list[str]

    @classmethod
    def to(cls, config: RunConfig, sites: list[str], keys: Collection[str] = SENT_KEYS) -> Invitation:
        table = {key: value for key, value in config.table().items() if key in keys}
        # What a site's labels count as is its operator's to say.
        table["task"] = {key: value for key, value in config.task.table().items() if key != "label_map"}
        # Without the server's folders: a site finds the user's own network by its hash.
        table["model"] |= {"name": config.model.name}
        points = {*SITE_POINTS} & {*keys}
        modules = [type(plugin).__module__ for plugin in config.plugins if plugin.hook_point in points]
        return cls(versions=plugin_packages(modules), run=json.dumps(table, sort_keys=True), sites=sites)


class Consent(Options):
    notes: list[str] = Field([])


class KeyOrder(Options):
    sites: list[str]


class KeyBundles(Options):
    """For each party, its `Files`, sealed to it by the site that made them."""

    sealed: dict[str, bytes]


class KeyDelivery(Options):
    maker: str
    sealed: bytes


class Files(Options):
    files: dict[str, bytes]

    @classmethod
    def read(cls, folder: Path) -> Files:
        paths = (path for path in folder.rglob("*") if path.is_file())
        return cls(files={path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            path = folder.joinpath(*PurePosixPath(name).parts).resolve()
            if folder.resolve() not in path.parents:
                raise RefusedMessageError("it names a key file outside the folder for keys")
            write_file(path, content)


class Farewell(Options):
    """The server has saved the result."""


class SurveyRequest(Options):
    """With `fresh`, a site that adds noise draws a new answer, and is charged again."""

    fresh: bool = False


class DryRun(Options):
    """`fingerprint` is that of the server's federation.toml."""

    invitation: Invitation
    fingerprint: str


class OutsideModel(Options):
    """`weights` is the model's file. The invitation says how it reads records, and how to protect them."""

    invitation: Invitation
    weights: bytes


class Evaluation(Options):
    statistics: Statistics
    simulated: bool
    notes: list[str]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def plugin_packages(modules: Collection[str] | None = None) -> dict[str, str]:
    """The version of ecgfed, and of each package of plugins that holds one of these modules, or of all."""
    tops = None if modules is None else {module.partition(".")[0] for module in modules}
    return {"ecgfed": version("ecgfed")} | {
        entry.dist.name: entry.dist.version
        for entry in entry_points(group="ecgfed")
        if entry.dist and (tops is None or entry.module.partition(".")[0] in tops)
    }
