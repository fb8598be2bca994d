"""The recent rate of work."""

import time
from collections import deque

_RECENT_STEPS = 20


class Pace:
    def __init__(self) -> None:
        self._steps: deque[tuple[int, float, float]] = deque(maxlen=_RECENT_STEPS)
        self._step_began = self._last_step_ended = time.monotonic()

    def begin_step(self) -> None:
        self._step_began = time.monotonic()
        if not self._steps:
            self._last_step_ended = self._step_began

    def end_step(self, tokens: int) -> None:
        now = time.monotonic()
        self._steps.append((tokens, now - self._step_began, now - self._last_step_ended))
        self._last_step_ended = now

    def tokens_per_second(self) -> float | None:
        """The rate of the recent steps, without evaluations and saves."""
        if not self._steps:
            return None
        tokens, seconds, _ = map(sum, zip(*self._steps, strict=True))
        return round(float(tokens / seconds), 1)

    def seconds_for(self, steps: int) -> int | None:
        """Seconds that these steps will take, evaluations and saves included."""
        return round(steps * sum(each[2] for each in self._steps) / len(self._steps)) if self._steps else None
