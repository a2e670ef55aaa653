from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import Out, Overrides, Run, parse_overrides, print_result, stopping


def server(
    kit: Annotated[Path, typer.Argument(help="The server's kit, from 'ecgfed provision'.")],
    spec: Run,
    overrides: Overrides = None,
    out: Out = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reopen a finished run, for a site that missed its end.")
    ] = False,
) -> None:
    """Train a run with real sites."""
    from ecgfed_plugins.commands.deploy.serving import run_server

    with stopping("To continue, repeat the command."):
        result = run_server(kit, spec, overrides=parse_overrides(overrides or []), out=out, resume=resume)
    print_result(result)
