from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from ecgfed_core import FinishedRun, Overrides, parse_overrides, showing_progress, terminal, write_json
from ecgfed_plugins.commands.read_flags import Leads, Rate, Units, UsedBy, read_options_from
from ecgfed_plugins.shared.files import check_replaceable


def evaluate(
    run: FinishedRun,
    data: Annotated[str, typer.Argument(metavar="NAME_OR_PATH", help="Labelled data, as for --data.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Also write the scores here.")] = None,
    rate: Rate = None,
    units: Units = None,
    leads: Leads = None,
    site: UsedBy = None,
) -> None:
    """Score a run's model on labelled outside data."""
    from ecgfed_plugins.commands.evaluate import evaluation

    if out:
        check_replaceable(out, b'{\n "evaluation_of"', "an earlier evaluation")
    read_options = read_options_from(rate, units, leads)
    given = {
        "rate": read_options.rate,
        "units": read_options.units,
        "leads": read_options.leads and list(read_options.leads),
    }
    changes = {f"dataset.{key}": value for key, value in given.items() if value} | parse_overrides(
        overrides or []
    )
    with showing_progress() as observer:
        model, report = evaluation.score(run, data, changes, (), observer, site)
    console, origin = terminal(), "simulated " if report["simulated_data"] else ""
    segmenter = f", segmenter {report['segmenter']}" if report["segmenter"] else ""
    console.print(f"All {origin}{report['test']['unit']}s of {data}{segmenter}")
    for part in model.config.task.describe(report):
        console.print(part, soft_wrap=not isinstance(part, Table))
    console.print("\n".join(report["notes"]), style="yellow")
    if out:
        write_json(out, report)
        console.print(str(out))
