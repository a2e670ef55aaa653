"""The terminal, and a run's progress in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ecgfed_core.observer import Observer


def terminal(stderr: bool = False) -> Console:
    """A console that prints users' text as text, and never breaks a path across lines."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Bars(Observer):
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._said: set[str] = set()
        self._round = 0
        self._sizes: Mapping[str, int] = {}
        self._done: dict[str, float] = {}

    def note(self, text: str) -> None:
        if text not in self._said:  # Each fold reads the same data.
            self._said.add(text)
            self._bars.console.print(text, style="yellow")

    def progress(self, task: str, done: float, total: float) -> None:
        if task not in self._tasks:
            self._tasks[task] = self._bars.add_task(task, detail="")
        self._bars.update(self._tasks[task], completed=done, total=total)
        if task == "Folds" and done < total and not self._bars.console.is_terminal:
            self._bars.console.print(f"Fold {done + 1} of {total}")

    def round_started(self, number: int, rounds: int, sizes: Mapping[str, int], latest: str | None) -> None:
        self._round, self._sizes, self._done = number, sizes, {}
        detail = f"round {number} of {rounds}" if number <= rounds else "testing"
        if latest:
            detail += f", validation {latest}"
        self.progress("Training", number - 1, rounds)
        self._bars.update(self._tasks["Training"], detail=detail)
        if not self._bars.console.is_terminal:
            left = self._bars.tasks[self._tasks["Training"]].time_remaining
            self._bars.console.print(f"Training: {detail}" + (f", {left:.0f} s left" if left else ""))

    def site_progress(self, site: str, fraction: float) -> None:
        sizes, done = self._sizes, self._done
        if site in sizes:
            done[site] = sizes[site] * fraction
            completed = self._round - 1 + sum(done.values()) / sum(sizes.values())
            self._bars.update(self._tasks["Training"], completed=completed)


@contextmanager
def showing_progress() -> Iterator[Observer]:
    console = terminal(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        disable=not console.is_terminal,
        speed_estimate_period=300,
        refresh_per_second=4,
    ) as bars:
        yield _Bars(bars)


@contextmanager
def stopping(way_on: str) -> Iterator[None]:
    """Ends a command on Ctrl-C, saying how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        terminal(stderr=True).print(f"Stopped. {way_on}")
        raise SystemExit(130) from None


def figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
