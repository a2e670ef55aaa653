from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, parse_overrides, showing_progress, stopping, terminal, write_json
from ecgfed_plugins.commands.deploy.options import WAIT_SECONDS, Mapped, site_overrides, unanswered
from ecgfed_plugins.shared.files import check_replaceable


def survey(
    kit: Annotated[Path | None, typer.Argument(help="The server's kit or, with --data, a site's.")] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="Show what this data would tell, and send nothing.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A runtime option or, with --data, a dataset option."
        ),
    ] = None,
    mapped: Mapped = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Have sites that add noise count anew, which costs them budget.")
    ] = False,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to wait for sites to dial in.")
    ] = WAIT_SECONDS,
    out: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Also write the survey here.")] = None,
) -> None:
    """Show each site's patients, labels, leads and rates, and where they differ."""
    from ecgfed_plugins.commands.deploy.surveying import survey_data, survey_sites

    if out:
        check_replaceable(out, b'{\n "survey"', "an earlier survey")
    if data is not None:
        if fresh:
            raise EcgfedError("--fresh is for the server to ask. Leave it out with --data.")
        with showing_progress() as observer:
            result = survey_data(data, kit, site_overrides(overrides, mapped, None), observer)
    elif kit is None:
        raise EcgfedError("Give the server's kit to survey its sites, or --data PATH for data of your own.")
    elif mapped:
        raise EcgfedError("--map is for a site to say. Give it to 'ecgfed site', or here with --data.")
    else:
        with stopping("To ask again, repeat the command."):
            result = survey_sites(kit, parse_overrides(overrides or []), wait, fresh)
    console = terminal()
    for table in result.tables():
        console.print(table, soft_wrap=False)
    for mismatch in (mismatches := list(result.mismatches())):
        console.print(mismatch, style="yellow")
    if len(result.sites) > 1 and not mismatches:
        console.print("The sites match in all that they tell.")
    for note in result.notes():
        console.print(note)
    if data is None and any(own.cost for own in result.sites.values()):
        console.print("A noised answer is repeated at no cost. If a site's data has changed, add --fresh.")
    if out:
        write_json(out, result.as_json())
        console.print(str(out))
    if result.failures:
        raise unanswered(dict(result.failures), "These sites are not in the survey:")
