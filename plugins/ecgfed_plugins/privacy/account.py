"""One site's privacy account in one run: its size and class counts first, then steps of DP-SGD.

With full batches, nothing is chosen from the counts, so they are Gaussian and cost exactly as much as some
steps. With sampled batches, the sample rate follows from the size. The counts are then released with pure
epsilon-DP, which composes by plain addition with whatever is chosen from them. docs/privacy.md has the
argument for a run that stops early.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from ecgfed_plugins.privacy.accounting import epsilon_of, noise_for

# Of delta, shared equally among the rounds at which a run can stop.
EARLY_STOP_SHARE = 0.05


@dataclass(frozen=True)
class Account:
    """A view of a site's state, under the run's whole `epsilon` and `delta`.

    A state without `rounds` is of ecgfed 0.1: it published its size, counted its classes among its steps,
    and kept no delta for stopping early.
    """

    state: dict[str, Any]
    epsilon: float
    delta: float

    def open(
        self,
        rate: float,
        round_steps: int,
        rounds: int,
        noise: float | None,
        counts_epsilon: float = 0.0,
        counts_steps: int = 0,
    ) -> None:
        """Unless `noise` is given, it is the least with which every round fits."""
        state, planned = self.state, max(rounds, 1) * round_steps
        state.update(sample_rate=rate, round_steps=round_steps, rounds=rounds, steps=0)
        state.update(counts_epsilon=counts_epsilon, counts_steps=counts_steps)
        state["noise_multiplier"] = noise or noise_for(
            self.epsilon - counts_epsilon, rate, planned + counts_steps, (1 - EARLY_STOP_SHARE) * self.delta
        )
        # Steps are whole, so those that stand for Laplace counts round up.
        if not noise and not self.allows(planned):
            state["noise_multiplier"] = noise_for(self.epsilon, rate, self._as_steps(planned), self.delta)

    def allows(self, more_steps: int) -> bool:
        steps = self.state["steps"] + more_steps
        delta = (1 - EARLY_STOP_SHARE) * self.delta if "rounds" in self.state else self.delta
        reported = self._epsilon_of(self._as_steps(steps), self.delta)
        return max(self._proved(steps, delta), reported) <= self.epsilon

    def spent(self) -> tuple[float, int]:
        """The epsilon so far, and a number of steps for which the accountant gives no less."""
        steps = self._as_steps(self.state["steps"])
        if self._counts_epsilon and not self.state["steps"]:
            return self._counts_epsilon, steps
        return self._epsilon_of(steps, self.delta), steps

    def cost(self) -> tuple[float, float]:
        """An epsilon and delta that hold if the run ends here, even for someone who chose when it ends."""
        state = self.state
        if "rounds" not in state:
            return self.epsilon, self.delta
        rounds = -(-state["steps"] // state["round_steps"])
        if self._counts_epsilon and not rounds:
            return self._counts_epsilon, 0.0
        if rounds >= max(state["rounds"], 1) or not self.allows(state["round_steps"]):
            return self.epsilon, self.delta
        delta = EARLY_STOP_SHARE * self.delta / max(state["rounds"], 1)
        early = self._proved(rounds * state["round_steps"], delta)
        # Never less than the run itself reports.
        return min(max(early, self.spent()[0]), self.epsilon), self.delta

    @property
    def _counts_epsilon(self) -> float:
        return float(self.state.get("counts_epsilon", 0))

    def _proved(self, steps: int, delta: float) -> float:
        """The epsilon of the counts and these steps."""
        return self._counts_epsilon + self._epsilon_of(steps + self.state.get("counts_steps", 0), delta)

    def _as_steps(self, steps: int) -> int:
        """The fewest steps that cost as much as these and the class counts together."""
        if not self._counts_epsilon:
            return steps + int(self.state.get("counts_steps", 0))
        whole, more = self._proved(steps, self.delta), 1
        while self._epsilon_of(steps + more, self.delta) < whole:
            more *= 2
        return steps + bisect_left(
            range(more), whole, key=lambda extra: self._epsilon_of(steps + extra, self.delta)
        )

    def _epsilon_of(self, steps: int, delta: float) -> float:
        return epsilon_of(self.state["noise_multiplier"], self.state["sample_rate"], steps, delta)
