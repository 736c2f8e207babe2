"""How long to wait before trying a server again."""

import random

import structlog

from headrace.errors import Outage

log = structlog.get_logger()

_SHORTEST, _LONGEST = 0.1, 5.0


class Backoff:
    def __init__(self) -> None:
        self._ceiling = _SHORTEST

    def after(self, outage: Outage) -> float:
        """Logs the outage and gives the seconds to wait. Jitter keeps a fleet out of step."""
        seconds = self._ceiling * random.uniform(0.5, 1)
        self._ceiling = min(2 * self._ceiling, _LONGEST)
        log.warning("Outage; trying again", cause=str(outage), seconds=round(seconds, 1))
        return seconds

    def reset(self) -> None:
        self._ceiling = _SHORTEST
