"""A comparison as a table in the terminal, a CSV file and a plot."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from ecgfed_core.console import terminal
from ecgfed_core.runfolder import RunFolder
from ecgfed_plugins.experiments.comparison import Group, group_runs, write_table

# Each figure's heading and decimal places.
COLUMNS = {
    "accuracy": ("Accuracy", 3),
    "balanced_accuracy": ("Balanced", 3),
    "seconds": ("Seconds", 0),
    "upload_megabytes": ("MB up", 1),
}


def summarise(folders: Sequence[RunFolder], out: Path) -> None:
    from ecgfed_plugins.experiments.plots import draw_comparison

    groups, console = group_runs(folders), terminal()
    table = Table(box=None, pad_edge=False)
    table.add_column("Run", overflow="fold")
    for heading in ("Seeds", *(heading for heading, _ in COLUMNS.values())):
        table.add_column(heading, justify="right", no_wrap=True)
    variant = ""
    for group in groups:
        if group.variant != variant:
            table.add_row(variant := group.variant, style="bold")
        table.add_row(group.protection, str(len(group.seeds)), *(_shown(group, key) for key in COLUMNS))
    console.print(table, soft_wrap=False)
    console.print("Test figures: mean ± standard deviation over seeds.")
    for note in dict.fromkeys(note for group in groups for run in group.runs for note in run["notes"]):
        console.print(note, style="yellow")
    write_table(out / "compare.csv", groups)
    draw_comparison(groups).savefig(out / "compare.png", dpi=130)
    console.print(f"{out / 'compare.csv'}\n{out / 'compare.png'}")


def _shown(group: Group, key: str) -> str:
    mean, deviation = group.spread(key)
    places = COLUMNS[key][1]
    return (
        "n/a"
        if mean is None
        else f"{mean:.{places}f}" + ("" if deviation is None else f"±{deviation:.{places}f}")
    )
