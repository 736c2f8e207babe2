"""How much of its traffic a process looks at."""

from collections.abc import Callable

Clock = Callable[[], float]
"""Unix seconds."""


class Allowance:
    """Lets everything through until `rate` a second is passed, so the cost has a ceiling."""

    def __init__(self, clock: Clock, rate: float, burst: int, least: int) -> None:
        self._clock, self._rate, self._burst, self._least = clock, rate, burst, least
        self._left, self._at = float(burst), clock()

    def take(self, offered: int) -> slice | None:
        """Which of so many to look at, evenly spread; None rather than fewer than `least`."""
        now = self._clock()
        self._left = min(self._left + max(now - self._at, 0) * self._rate, self._burst)
        self._at, count = now, min(offered, int(self._left))
        if not count or count < min(offered, self._least):
            return None
        self._left -= count
        step = offered // count
        return slice(0, count * step, step)
