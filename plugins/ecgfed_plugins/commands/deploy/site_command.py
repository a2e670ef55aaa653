from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, parse_overrides, print_result, stopping


def site(
    kit: Annotated[Path, typer.Argument(help="This site's kit, from 'ecgfed provision'.")],
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="The only data that this site reads.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A dataset option or hardware, as in train.threads=4."
        ),
    ] = None,
    mapped: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="LABEL=CLASS", help="Count a label of this site as a class of the run."
        ),
    ] = None,
    waive: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL", help="Leave this label out of a run that does not name it; '*' for any."
        ),
    ] = None,
    settle: Annotated[
        bool,
        typer.Option("--settle", help="End unfinished private runs, free their unspent budget, and exit."),
    ] = False,
    stay: Annotated[bool, typer.Option("--stay", help="After a run, wait for the next.")] = False,
    proxy: Annotated[str | None, typer.Option(metavar="URL", help="Dial through this HTTP proxy.")] = None,
) -> None:
    """Take part in a server's run, as one hospital."""
    from ecgfed_plugins.commands.deploy.serving import run_site

    if settle:
        from ecgfed_plugins.commands.deploy.settlement import settle_runs

        settle_runs(kit)
        return
    if data is None:
        raise EcgfedError("A site needs its recordings. Give --data PATH.")
    labels: dict[str, str] = {}
    for pair in mapped or []:
        label, _, name = (part.strip() for part in pair.rpartition("="))
        if not (label and name):
            raise EcgfedError(f"--map {pair}: write it as LABEL=CLASS, as in --map CRBBB=RBBB.")
        labels[label] = name
    typed = {"labels": {"map": labels, "waive": waive or []}} | parse_overrides(overrides or [])
    with stopping("To rejoin, repeat the command."):
        result = run_site(kit, data, overrides=typed, stay=stay, proxy=proxy)
    print_result(result)
