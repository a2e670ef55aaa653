"""One site's privacy account in one run: its class counts first, then steps of DP-SGD.

The counts are released with pure epsilon-DP, so whatever is chosen from them (the sample rate, the steps,
the noise) composes with them by plain addition. docs/privacy.md has the argument for a run that stops early.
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

    A state without `counts_epsilon` is of ecgfed 0.1: it published its size, counted its classes in
    steps, and kept no delta for stopping early.
    """

    state: dict[str, Any]
    epsilon: float
    delta: float

    def open(
        self, counts_epsilon: float, rate: float, round_steps: int, rounds: int, noise: float | None
    ) -> None:
        """Unless `noise` is given, it is the least with which every round fits."""
        state, planned = self.state, max(rounds, 1) * round_steps
        state.update(
            counts_epsilon=counts_epsilon, sample_rate=rate, round_steps=round_steps, rounds=rounds, steps=0
        )
        state["noise_multiplier"] = noise or noise_for(
            self.epsilon - counts_epsilon, rate, planned, (1 - EARLY_STOP_SHARE) * self.delta
        )
        if not noise and not self.allows(
            planned
        ):  # Steps are whole, so those that stand for the counts round up.
            state["noise_multiplier"] = noise_for(self.epsilon, rate, self._as_steps(planned), self.delta)

    def allows(self, more_steps: int) -> bool:
        steps = self.state["steps"] + more_steps
        delta = (1 - EARLY_STOP_SHARE) * self.delta if self._counts_epsilon else self.delta
        proved = self._counts_epsilon + self._epsilon_of(steps, delta)
        return max(proved, self._epsilon_of(self._as_steps(steps), self.delta)) <= self.epsilon

    def spent(self) -> tuple[float, int]:
        """The epsilon so far, and a number of steps for which the accountant gives no less."""
        steps = self._as_steps(self.state["steps"])
        return (self._epsilon_of(steps, self.delta) if self.state["steps"] else self._counts_epsilon), steps

    def cost(self) -> tuple[float, float]:
        """An epsilon and delta that hold if the run ends here, even for someone who chose when it ends."""
        state = self.state
        if not self._counts_epsilon:
            return self.epsilon, self.delta
        if not (rounds := -(-state["steps"] // state["round_steps"])):
            return self._counts_epsilon, 0.0
        if rounds > state["rounds"] or not self.allows(state["round_steps"]):
            return self.epsilon, self.delta
        delta = EARLY_STOP_SHARE * self.delta / state["rounds"]
        early = self._counts_epsilon + self._epsilon_of(rounds * state["round_steps"], delta)
        # Never less than the run itself reports.
        return min(max(early, self.spent()[0]), self.epsilon), self.delta

    @property
    def _counts_epsilon(self) -> float:
        return float(self.state.get("counts_epsilon", 0))

    def _as_steps(self, steps: int) -> int:
        """The fewest steps that cost as much as these and the class counts together."""
        if not self._counts_epsilon:
            return steps
        whole, more = self._counts_epsilon + self._epsilon_of(steps, self.delta), 1
        while self._epsilon_of(steps + more, self.delta) < whole:
            more *= 2
        return steps + bisect_left(
            range(more), whole, key=lambda extra: self._epsilon_of(steps + extra, self.delta)
        )

    def _epsilon_of(self, steps: int, delta: float) -> float:
        return epsilon_of(self.state["noise_multiplier"], self.state["sample_rate"], steps, delta)
