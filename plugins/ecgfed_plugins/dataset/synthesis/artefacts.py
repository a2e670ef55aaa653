"""What the electrodes pick up besides the heart, in millivolts."""

import numpy as np

from ecgfed_core.contracts import Floats

SECONDS_BETWEEN_MOVEMENTS = 45.0


def draw_noise(rng: np.random.Generator, leads: int, length: int, rate: float, breathing_hz: float) -> Floats:
    times = np.arange(length) / rate

    def sizes(median: float, spread: float) -> Floats:
        return np.asarray(median * rng.lognormal(0, spread) * rng.uniform(0.6, 1.4, (leads, 1)), np.float32)

    def tone(hz: float) -> Floats:
        # Whole turns go first: float32 is quick, but would lose the phase of a long record.
        turns = hz * times + rng.random()
        wave: Floats = np.sin(2 * np.pi * (turns - np.floor(turns)).astype(np.float32))
        return wave

    def drift(hz: float) -> Floats:
        """A smooth random curve through `hz` independent values a second."""
        step = max(1, round(rate / hz))
        knots = rng.standard_normal((leads, length // step + 2, 1), dtype=np.float32)
        ease = np.sin(np.pi / 2 / step * np.arange(step, dtype=np.float32)) ** 2
        curve: Floats = (knots[:, :-1] + np.diff(knots, axis=1) * ease).reshape(leads, -1)[:, :length]
        return curve

    noise = sizes(0.08, 0.5) * drift(0.4) + sizes(0.03, 0.6) * tone(breathing_hz)
    # Muscle noise swells and fades, and the recorder's low-pass filter takes the top off it.
    white = rng.standard_normal((leads, length + 1), dtype=np.float32)
    noise += sizes(0.008, 0.5) * np.exp(0.5 * drift(0.8)) * (white[:, 1:] + white[:, :-1])
    noise += sizes(0.009, 0.4) * drift(25)
    mains_hz = rng.choice((50, 60))
    if mains_hz < rate / 2:
        noise += sizes(0.005, 0.8) * tone(mains_hz)
    for _ in range(rng.poisson(length / rate / SECONDS_BETWEEN_MOVEMENTS)):
        start, duration = rng.integers(length), round(rng.uniform(0.6, 2.5) * rate)
        lurch = np.sin(np.outer(np.arange(duration) / rate, rng.uniform(1, 25, 4)) + rng.uniform(0, 7, 4))
        burst = np.hanning(duration) * (lurch @ rng.normal(0, 0.15, 4) + rng.normal(0, 0.04, duration))
        noise[:, start : start + duration] += rng.normal(0, 1, (leads, 1)) * burst[: length - start]
    return noise
