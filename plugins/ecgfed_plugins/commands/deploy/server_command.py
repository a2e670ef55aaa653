from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from ecgfed_core import (
    EcgfedError,
    Overrides,
    Run,
    parse_overrides,
    print_result,
    stopping,
    terminal,
    write_json,
)
from ecgfed_plugins.commands.deploy.options import WAIT_SECONDS, unanswered
from ecgfed_plugins.shared.files import check_replaceable


def server(
    kit: Annotated[Path, typer.Argument(help="The server's kit, from 'ecgfed provision'.")],
    spec: Run,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The run folder, else a new one in runs/. With --evaluate, a JSON file."
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Reopen a finished run, for a site that missed its end.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check that every site would accept the run, and spend nothing.")
    ] = False,
    evaluate: Annotated[
        bool,
        typer.Option("--evaluate", help="Score the model of a finished run on all of each site's patients."),
    ] = False,
    wait: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="How long those two wait for sites to dial in; else 60."),
    ] = None,
) -> None:
    """Train a run with real sites."""
    if resume + dry_run + evaluate > 1:
        raise EcgfedError("--resume, --dry-run and --evaluate do not go together. Give one.")
    if wait is not None and not (dry_run or evaluate):
        raise EcgfedError(
            "--wait is for --dry-run and --evaluate. A run takes '--set runtime.timeout=SECONDS'."
        )
    changes, wait = parse_overrides(overrides or []), WAIT_SECONDS if wait is None else wait
    with stopping("To continue, repeat the command."):
        if dry_run:
            from ecgfed_plugins.commands.deploy.dry_run import dry_run_server

            dry_run_server(kit, spec, changes, wait)
        elif evaluate:
            _evaluate(kit, Path(spec), changes, wait, out)
        else:
            from ecgfed_plugins.commands.deploy.serving import run_server

            print_result(run_server(kit, spec, overrides=changes, out=out, resume=resume))


def _evaluate(kit: Path, run: Path, overrides: dict[str, Any], wait: float, out: Path | None) -> None:
    from ecgfed_plugins.commands.deploy.evaluating import evaluate_at_sites

    if out:
        check_replaceable(out, b'{\n "evaluation_of"', "an earlier evaluation")
    config, report = evaluate_at_sites(kit, run, overrides, wait)
    console, origin = terminal(), "simulated " if report["simulated_data"] else ""
    console.print(f"All {origin}{report['test']['unit']}s of {', '.join(report['sites'])}")
    for part in config.task.describe(report):
        console.print(part, soft_wrap=not isinstance(part, Table))
    console.print("\n".join(report["notes"]), style="yellow")
    if out:
        write_json(out, report)
        console.print(str(out))
    if report["failures"]:
        raise unanswered(report["failures"], "These sites are not in the scores:")
