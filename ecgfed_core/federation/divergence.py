"""When divergence ends a run. One site's is no reason to, as long as others go on learning."""

from collections.abc import Mapping

from ecgfed_core.errors import EcgfedError, counted
from ecgfed_core.federation.checkpoint import Checkpoint
from ecgfed_core.federation.messages import Report
from ecgfed_core.learning.soundness import WAY_OUT


def check_model(after_round: int, reports: Mapping[str, Report], state: Checkpoint) -> None:
    """The global model has diverged if it fails at most sites. At fewer, their data is to blame."""
    failing = [site for site, report in reports.items() if report.diverged or report.unscored]
    if 2 * len(failing) <= len(reports.keys() | state.final.keys()):
        return
    if not after_round:
        raise EcgfedError(
            f"The initial model's outputs are not finite at {', '.join(failing)}. "
            "Check the model, the weights that it starts from, and the units of the data."
        )
    raise EcgfedError(
        f"Training diverged in round {after_round}: the model's outputs overflow or are not finite. {WAY_OUT}"
    )


def check_updates(number: int, reports: Mapping[str, Report], state: Checkpoint, combined: bool) -> None:
    """Fail if training diverged at most of the run's sites, or at several and left nothing to combine.

    A round may draw a single site, so `state.diverged` gathers them until a round is combined again.
    """
    now: dict[str, str] = {
        site: report.withheld
        for site, report in reports.items()
        if report.withheld and report.withheld != "privacy budget is spent"
    }
    state.diverged = now if combined else state.diverged | now
    sound = sum(report.update is not None for report in reports.values())
    if 2 * len(now) > len(state.members) or (not combined and len(state.diverged) > max(1, sound)):
        raise EcgfedError(f"Training diverged in round {number} {_where(state)}")


def check_progress(state: Checkpoint) -> None:
    """At the end: an untrained model is no result."""
    if state.diverged and not state.totals["combined"]:
        raise EcgfedError(f"No round had enough updates, since training diverged {_where(state)}")


def describe_unscored(site: str, report: Report) -> list[str]:
    return [
        f"The {part} figures lack {counted(count, 'example')} of {site}, "
        "for which the model's outputs are not finite."
        for part, count in report.unscored.items()
    ]


def _where(state: Checkpoint) -> str:
    reasons = sorted(set(state.diverged.values()))
    also = " If such steps are meant, raise transport.bound." * ("update is too large to encrypt" in reasons)
    return f"at {', '.join(state.diverged)}: {'; '.join(reasons)}. {WAY_OUT}{also}"
