from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import terminal


def new_plugin(
    hook: Annotated[str, typer.Argument(help="A hook point, such as aggregator, or 'command'.")],
    name: Annotated[str, typer.Argument(help="What run files will call it, such as my_mean.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder; else ecgfed-NAME.")] = None,
) -> None:
    """Write an installable package with a working plugin and its tests."""
    from ecgfed_plugins.commands.new_plugin.package import write_package

    package = write_package(hook, name, out)
    terminal().print(f"Your code goes in {package.source}. Then:")
    terminal().print("\n".join(f"  {step}" for step in package.steps(package.folder)))
