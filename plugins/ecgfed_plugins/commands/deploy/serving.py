"""`ecgfed server` and `ecgfed site`, each as one call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, Result, RunFolder, RunSpec, carry_out, choose_folder
from ecgfed_plugins.commands.deploy.log import logging_to
from ecgfed_plugins.commands.deploy.remote_run import deployed_config
from ecgfed_plugins.shared.keys.kit import Kit


def run_server(
    kit: Path,
    spec: RunSpec,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: Path | None = None,
    resume: bool = False,
) -> Result:
    """Train `spec` with the kit's sites. An unfinished folder of the same run is continued unasked."""
    Kit.open(kit, of_server=True)
    catalog = Catalog()
    config = deployed_config(spec, overrides or {}, kit, catalog)
    folder = RunFolder(out) if out else choose_folder(spec, config, resume=True)
    if not (out or resume) and folder.metrics.exists():
        folder = choose_folder(spec, config, resume=False)
    with logging_to(kit) as log:
        return carry_out(config, folder, resume or not folder.metrics.exists(), catalog, log)


def run_site(
    kit: Path,
    data: str,
    *,
    overrides: Mapping[str, Any] | None = None,
    stay: bool = False,
    proxy: str | None = None,
) -> Result:
    """Take part until a run has finished, and return the site's result of it. With `stay`, never return."""
    own = Kit.open(kit, of_server=False)
    with own.in_use(), logging_to(kit) as log:
        from ecgfed_plugins.commands.deploy.hospital import Hospital
        from ecgfed_plugins.shared.flower.supernode import SuperNode

        hospital = Hospital(own, data, overrides or {}, Catalog(), log)
        SuperNode(own, hospital.answer, log.note, proxy).serve(lambda: hospital.is_done(stay))
    assert hospital.finished
    return hospital.finished
