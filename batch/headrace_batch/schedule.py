"""When a refit is due."""

import time
from datetime import UTC, datetime, timedelta

from headrace.store.store import Store

RETRY_SECONDS = 300.0
QUIET_SECONDS = 3.0
"""After an import, since another file or the user's own refit may follow."""


def next_run(now: datetime, refit_at: str) -> datetime:
    hour, minute = map(int, refit_at.split(":"))
    today = now.astimezone(UTC).replace(hour=hour, minute=minute, second=0, microsecond=0)
    return today if today > now else today + timedelta(days=1)


class RefitSchedule:
    """It goes by what the store says, so a night for which the machine was off is made up for."""

    def __init__(self, store: Store, refit_at: str) -> None:
        self._store, self._refit_at = store, refit_at
        # An empty store has missed no night, and its first import should not be cut into.
        self._empty_at = 0.0 if store.has_events() else time.time()
        self._asked = 0.0
        """When a refit was last found due."""

    def take_due(self) -> str | None:
        """The reason for a refit now. The same reason is not given again."""
        refits, now = self._store.refits, time.time()
        imported, last = refits.last_import() / 1e6, refits.last_outcome()
        if refits.running() or abs(now - imported) < QUIET_SECONDS or not self._store.has_events():
            return None
        since = max(self._empty_at, self._asked, last.started if last else 0)
        if imported > since:
            reason = "events were imported"
        elif next_run(datetime.fromtimestamp(since, UTC), self._refit_at).timestamp() <= now:
            reason = "it is due every night"
        elif last and not last.succeeded:
            # The gate would reject the same events again.
            if last.gate or now < self._asked + RETRY_SECONDS:
                return None
            reason = "the last one failed"
        elif now > self._asked + 60 and self._has_doubled(since):
            reason = "most events are newer than the model"
        else:
            return None
        self._asked = now
        return reason

    def _has_doubled(self, since: float) -> bool:
        """A new site has a model at once, and a better one as often as its events double."""
        hour, served = self._store.activity.read(), self._store.generations.manifest().generations
        whole_minutes = int(hour.now - since) // 60 if served else len(hour.minutes)
        stored = sum(minute.stored for minute in hour.minutes[::-1][: max(whole_minutes, 0)])
        return stored > (served[0].events if served else 0)
