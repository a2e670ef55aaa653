"""What the server writes down as a run goes: each site's state, the totals, and the history."""

import time
from collections.abc import Iterable, Mapping

from ecgfed_core.contracts import EVERYONE, Job
from ecgfed_core.data.scorer import Scorer
from ecgfed_core.federation.checkpoint import Checkpoint, Final
from ecgfed_core.federation.history import History, Row
from ecgfed_core.federation.messages import Report
from ecgfed_core.federation.policy import Verdict
from ecgfed_core.federation.wire import Answer


class Books:
    """`latest` is the task's leading score on validation data, in words."""

    def __init__(self, job: Job, state: Checkpoint) -> None:
        self._job, self._state, self._task = job, state, job.config.task
        self._history = History.of(job.folder.history, self._task)
        self._origin = job.started - state.seconds
        self.latest: str | None = None

    def take_reports(self, number: int, reports: Mapping[str, Report]) -> None:
        for site, report in reports.items():
            self._state.members[site].applied, self._state.members[site].spent = number - 1, report.spent
        self._note_skipped_steps(max((report.skipped_steps for report in reports.values()), default=0))
        if reports and not self._state.final:
            self._note_validation(reports)

    def close_round(
        self,
        number: int,
        answers: Mapping[str, Answer[Report]],
        verdicts: Mapping[str, Verdict],
        outcome: Verdict,
        seconds: float,
    ) -> None:
        rows = [_row(number, site, verdicts[site], answer) for site, answer in answers.items()]
        traffic = {key: sum(getattr(row, key) for row in rows) for key in ("bytes_up", "bytes_down")}
        total = Row(round=number, site=EVERYONE, seconds=seconds, **outcome._asdict(), **traffic)
        used = [row.bytes_up for row in rows if row.status == "trained"]
        self._state.totals.update([total.status], milliseconds=round(1000 * seconds), **traffic)
        self._state.totals.update(updates=len(used), update_bytes=sum(used))
        settled, self._state.recent, self._state.round = self._state.recent, [*rows, total], number
        self._save(settled)
        self._announce(settled)

    def close_run(self, final: dict[str, Final], notes: Iterable[str]) -> None:
        first_time = not self._state.final
        self._state.final, self._state.notes = final, list(dict.fromkeys([*self._state.notes, *notes]))
        self._save([])
        self._announce(self._state.recent if first_time else [])

    def _note_skipped_steps(self, skipped: int) -> None:
        """Only those who hold the model can tell, and they do so a round later."""
        totals = self._state.totals
        if skipped > totals["not finite"] and self._state.recent:
            totals.update(dict.fromkeys(("not finite", "skipped"), skipped - totals["not finite"]))
            last, title = self._state.recent[-1], self._job.config.aggregator.title
            last.status, last.reason = "skipped", f"the step of {title} is not finite"
            self._job.observer.note(f"Round {last.round} left the model as it was: {last.reason}.")

    def _note_validation(self, reports: Mapping[str, Report]) -> None:
        scorer = Scorer(self._task, self._state.shape, "validation")
        statistics = {site: [report.validation] for site, report in reports.items()}
        statistics[EVERYONE] = [report.validation for report in reports.values()]
        leading, title = next(iter(self._task.score_titles.items()))
        for row in (row for row in self._state.recent if row.site in statistics):
            scores = scorer.scores(statistics[row.site])
            row.validation = {key: scores[key] for key in self._history.tracked}
            if row.site == EVERYONE and scores[leading] is not None:
                self.latest = f"{title[0].lower()}{title[1:]} {scores[leading]:.3f}"

    def _save(self, settled: list[Row]) -> None:
        """The checkpoint commits a round; no party applies a change before it."""
        state = self._state
        state.seconds = time.monotonic() - self._origin
        state.settled_bytes = self._history.write(state.settled_bytes, settled, state.recent)
        state.save(self._job.folder.checkpoint)

    def _announce(self, rows: list[Row]) -> None:
        if rows:
            self._job.on_round(self._job, rows[0].round, [self._history.cells(row) for row in rows])


def _row(number: int, site: str, verdict: Verdict, answer: Answer[Report]) -> Row:
    row = Row(
        round=number, site=site, bytes_up=answer.bytes_up, bytes_down=answer.bytes_down, **verdict._asdict()
    )
    if report := answer.content:
        row.train_loss = report.train_loss
        if health := report.health:
            row.probe_loss, row.skill, row.local_skill = health.loss, health.skill, health.local_skill
        if report.spent:
            row.epsilon = report.spent.epsilon
            row.epsilon_unit = report.spent.unit + ("" if report.spent.guaranteed else " (no guarantee)")
    return row
