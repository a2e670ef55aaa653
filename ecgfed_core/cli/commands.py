"""The core's own commands. Others come from plugins."""

import inspect
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from rich.padding import Padding
from rich.table import Table

from ecgfed_core import api
from ecgfed_core.cli.options import Data, Out, Overrides, Run
from ecgfed_core.cli.printing import print_result
from ecgfed_core.config.catalog import CONTRACTS, Catalog
from ecgfed_core.config.own_code import NetworkFile
from ecgfed_core.config.plugin_files import allow, describe_failure
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.config.validation import option_fields
from ecgfed_core.console import stopping, terminal
from ecgfed_core.errors import EcgfedError, did_you_mean
from ecgfed_core.storage import cache_home


def run(
    spec: Run,
    data: Data = None,
    overrides: Overrides = None,
    out: Out = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue where this run stopped.")] = False,
) -> None:
    """Train a run and write its folder."""
    with stopping("To continue, repeat the command with --resume."):
        result = api.run(spec, data=data, overrides=parse_overrides(overrides or []), out=out, resume=resume)
    print_result(result)


def runs() -> None:
    """List the runs in the registry."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for name, settings in Registry.load().runs.items():
        table.add_row(name, str(settings.get("description", "")))
    terminal().print(table, soft_wrap=False)


def plugins(
    hook: Annotated[str | None, typer.Argument(help="Show only this hook point.")] = None,
    file: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Let run folders use this file of plugins or networks."),
    ] = None,
) -> None:
    """List the installed plugins and their options."""
    if hook is not None and hook not in CONTRACTS:
        raise EcgfedError(f"There is no hook point '{hook}'. {did_you_mean(hook, CONTRACTS)}")
    catalog, console = Catalog(), terminal()
    usable_commands(catalog)
    if file and file.is_file() and b"hookimpl" not in file.read_bytes():
        code = NetworkFile.read(file.absolute())
        allow(code.path)
        covered = ", ".join(str(path.relative_to(code.path.parent)) for path, _ in code.sources.values())
        console.print(f"{file} has no plugins. Run folders may now use its networks.")
        console.print(f"sha256 of {covered}: {code.sha256}")
        return
    if file:
        catalog.use_file(file.absolute())
    for point in [hook] if hook else CONTRACTS:
        console.print(point, style="bold underline")
        for plugin in catalog.every(point):
            summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
            console.print(
                Padding(f"{plugin.name}: {summary}", (0, 2), expand=False), style="bold", soft_wrap=False
            )
            if (first := catalog.plugins[point][plugin.name][0]) is not plugin:
                console.print(
                    f"    {plugin.__module__} takes this name from {first.__module__}.", style="red"
                )
            options = Table.grid(padding=(0, 2))
            options.add_column(style="cyan", max_width=32, overflow="fold")
            for name, field in option_fields(plugin):
                if (default := _default(field)) is not None:
                    options.add_row(name + default, field.description or "")
            if options.rows:
                console.print(Padding(options, (0, 4), expand=False), soft_wrap=False)
    for fault in catalog.faults:
        console.print(fault, style="red")


def _default(field: FieldInfo) -> str | None:
    """What follows an option's name; None for a table, whose own options are listed instead."""
    if field.is_required():
        return " (required)"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel):
        return None
    return "" if value is None else f" = {json.dumps(value, default=str)}"


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the cached examples.")] = False,
) -> None:
    """Show or clear the cache of examples."""
    home = cache_home()
    megabytes = sum(path.stat().st_size for path in home.rglob("*") if path.is_file()) / 1e6
    if clear and home.exists():
        shutil.rmtree(home)
    terminal().print(f"{'Deleted' if clear else 'There are'} {megabytes:.0f} MB of examples in {home}")


def usable_commands(catalog: Catalog) -> list[Callable[..., None]]:
    """One that takes another's name, or that Typer cannot read, becomes a fault and spoils nothing else."""
    commands: dict[str, Callable[..., None]] = {own.__name__: own for own in (run, runs, plugins, cache)}
    for command in catalog.commands:
        try:
            if command.__name__ in commands:
                raise EcgfedError("its name is taken.")
            if command not in catalog.bundled:
                (trial := typer.Typer(add_completion=False)).command()(command)
                typer.main.get_command(trial)
        except Exception as error:
            catalog.faults.append(f"The command {command!r} is left out: {describe_failure(error)}")
        else:
            commands[command.__name__] = command
    return list(commands.values())
