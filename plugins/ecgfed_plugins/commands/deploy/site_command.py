from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, print_result, stopping
from ecgfed_plugins.commands.deploy.options import WAIT_SECONDS, Mapped, site_overrides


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
    mapped: Mapped = None,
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
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check keys, policy, data and connection, spend nothing, and exit."),
    ] = False,
    wait: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="How long a dry run dials; else 60.")
    ] = None,
) -> None:
    """Take part in a server's run, as one hospital."""
    from ecgfed_plugins.commands.deploy.serving import run_site

    if dry_run and settle:
        raise EcgfedError("--settle changes the ledger, and --dry-run must not. Give one.")
    if wait is not None and not dry_run:
        raise EcgfedError("--wait is for --dry-run. Otherwise a site dials until the server is there.")
    if settle:
        from ecgfed_plugins.commands.deploy.settlement import settle_runs

        settle_runs(kit)
        return
    if data is None:
        raise EcgfedError("A site needs its recordings. Give --data PATH.")
    typed = site_overrides(overrides, mapped, waive)
    with stopping("To rejoin, repeat the command."):
        if dry_run:
            from ecgfed_plugins.commands.deploy.dry_run import dry_run_site

            dry_run_site(kit, data, typed, WAIT_SECONDS if wait is None else wait, proxy)
        else:
            print_result(run_site(kit, data, overrides=typed, stay=stay, proxy=proxy))
