"""The `ecgfed` command."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ecgfed_core.cli.commands import usable_commands
from ecgfed_core.config.catalog import Catalog
from ecgfed_core.console import terminal
from ecgfed_core.errors import EcgfedError


def build_app(catalog: Catalog) -> typer.Typer:
    typer.core.HAS_RICH = False  # Else plain help shows Rich's escapes, as in \[required].
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for command in usable_commands(catalog):
        app.command()(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"ecgfed {version('ecgfed')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Federated ECG learning. Start with 'ecgfed run quickstart'."""


def main(arguments: list[str] | None = None) -> None:
    try:
        build_app(Catalog())(arguments, prog_name="ecgfed")
    except EcgfedError as error:
        _fail(str(error))
    except OSError as error:
        _fail(
            f"{error.filename or 'A file'}: {error.strerror or error}. Check its path, permissions and disk."
        )


def _fail(message: str) -> None:
    terminal(stderr=True).print(f"Error: {message}", style="red")
    sys.exit(1)
