"""How a run tells whoever is watching what it is doing."""

from collections.abc import Mapping


class Observer:
    """Ignores everything; subclass it to show or record what happens."""

    def note(self, text: str) -> None:
        """Something the user should know."""

    def progress(self, task: str, done: float, total: float) -> None:
        """How far a task outside the rounds has come."""

    def round_started(self, number: int, rounds: int, sizes: Mapping[str, int], latest: str | None) -> None:
        """`sizes` holds the sites that train now; `latest` is the last score on validation, in words."""

    def site_progress(self, site: str, fraction: float) -> None:
        """How much of its training in this round a site has done. May come from another thread."""
