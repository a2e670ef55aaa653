from collections.abc import Mapping
from typing import Any

from rich.table import Table

from ecgfed_core import FinishedRun, describe_privacy, showing_progress, terminal
from ecgfed_plugins.shared.scores.intervals import FEWEST_PATIENTS

SIGNIFICANT = 0.01


def audit(run: FinishedRun) -> None:
    """Test whether the model gives away what it trained on."""
    from ecgfed_plugins.commands.audit import membership

    with showing_progress() as observer:
        report = membership.audit(run, observer=observer)
    console, origin = terminal(), "simulated " if report["simulated_data"] else ""
    examples = f"{origin}{report['unit']}s, split by {report['membership_of']}"
    console.print(f"Membership inference on {examples}, with 95% intervals")
    table = Table("Targets", box=None, pad_edge=False)
    for heading in ("Members", "AUROC", "Found at 1% false positives"):
        table.add_column(heading, justify="right")
    for name, row in [*report["per_class"].items(), ("All", report)]:
        table.add_row(name, f"{row['members']:,}", _ranged(row, "auroc"), _ranged(row, "true_positive_rate"))
    table.add_row("Chance", "", "0.500", "0.010")
    console.print(table, soft_wrap=False)
    if any(row["auroc_interval"] is None for row in (report, *report["per_class"].values())):
        console.print(f"An interval takes {FEWEST_PATIENTS} patients in training, and as many outside it.")
    console.print(_verdict(report), style="bold")
    if report["privacy"]:
        ceiling = report["true_positive_rate_ceiling"]
        limit = f" No attack can find over {ceiling:.3f} at 1% false positives." if ceiling else ""
        console.print(f"Privacy: {describe_privacy(report['privacy'])}.{limit}")
        if report["epsilon_caveat"]:
            console.print(report["epsilon_caveat"], style="yellow")
    console.print(str(run / "audit.json"))


def _ranged(row: Mapping[str, Any], key: str) -> str:
    interval = row[f"{key}_interval"]
    return f"{row[key]:.3f} " + ("({:.3f} to {:.3f})".format(*interval) if interval else "(no interval)")


def _verdict(report: Mapping[str, Any]) -> str:
    if (p := report["p_value"]) <= SIGNIFICANT:
        return f"The model leaks: this attack tells its training data from other data (p = {p:.3f})."
    if report["auroc_interval"] is None:
        return "There are too few patients to tell. Train with more."
    return f"This attack reads as chance (p = {p:.2f}). That is no proof of privacy: a stronger one may not."
