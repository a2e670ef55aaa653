from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import FinishedRun, RunFolder, terminal
from ecgfed_core.contracts import Job
from ecgfed_plugins.commands.report.options import Figures

REPORT = "report.html"


def report(
    run: FinishedRun,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For both files; else RUN.")] = None,
    figures: Figures = None,
) -> None:
    """Rebuild a run's report and model card, from its folder alone."""
    from ecgfed_plugins.commands.report.run import CARD, write_report

    page = (out or run) / REPORT
    write_report(RunFolder(run), page, figures)
    terminal().print("\n".join(str(path) for path in (page, page.with_name(CARD), figures) if path))


def report_when_finished(job: Job) -> None:
    folder, page = job.folder, job.folder.path / REPORT
    if job.config.report and not (page.exists() and page.stat().st_mtime >= folder.metrics.stat().st_mtime):
        from ecgfed_plugins.commands.report.flow import write_flow
        from ecgfed_plugins.commands.report.run import CARD, write_report

        write_flow(folder, job.config)
        write_report(folder, page)
        job.observer.note(f"Model card: {page.with_name(CARD)}")
        job.observer.note(f"Report: {page}")
