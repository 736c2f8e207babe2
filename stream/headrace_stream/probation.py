"""Stops a worker whose settings do not fit its topic, before it has passed over any record."""

import json
from collections.abc import Sequence

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.settings.events import EventSettings
from headrace.store.acceptance import Acceptance
from headrace.store.dead_letters import DeadLetter
from headrace.store.store import Store

_FAILURES_FOR_EACH_EVENT = 10
_SKIPS_FOR_EACH_FAILURE = 100


def nearly_all_fail(accepted: int, failed: int, settings: Settings) -> bool:
    enough = 0 < settings.stop_after_failures <= failed
    return enough and failed > _FAILURES_FOR_EACH_EVENT * accepted


def wrong_settings(accepted: int, failed: int, cause: str) -> HeadraceError:
    return HeadraceError(
        f"stopped, since {failed:,} records failed and {accepted:,} events were read. {cause}. "
        "Nothing is lost: mend the settings, with the help of --dry-run, and start again. If the "
        "records are at fault, --set stop_after_failures=0 makes them dead letters"
    )


class Probation:
    """It ends for good, for every worker with these settings, once one accepts events."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._settings = settings
        self._acceptance = Acceptance(store.server, _way_of_reading(settings))
        self._over = False
        self._failures: dict[str, str] = {}
        """Reasons by origin: a record that is read again after an outage counts once."""
        self._skipped = 0
        self.holding = False

    def judge(self, accepted: int, dead_letters: Sequence[DeadLetter], skipped: int) -> None:
        if self._over or not (accepted or dead_letters or skipped or self.holding):
            return
        if not self._acceptance.is_known():
            self.holding = self._settings.stop_after_failures > 0
            self._check(accepted, dead_letters, skipped)
            if not accepted:
                return
            self._acceptance.record()
        self._over, self.holding = True, False

    def _check(self, accepted: int, dead_letters: Sequence[DeadLetter], skipped: int) -> None:
        if not self.holding:
            return
        self._failures.update((letter.origin, letter.reason) for letter in dead_letters)
        if nearly_all_fail(accepted, len(self._failures), self._settings):
            origin, reason = next(iter(self._failures.items()))
            raise wrong_settings(accepted, len(self._failures), f"The first, {origin}: {reason}")
        # With no preset, a wrong item field makes every type with no weight look like `login`.
        self._skipped += 0 if self._settings.preset else skipped
        lacking = self._skipped // _SKIPS_FOR_EACH_FAILURE
        if not accepted and nearly_all_fail(0, lacking, self._settings):
            raise wrong_settings(0, self._skipped, "None had an item; see --item-column")


def _way_of_reading(settings: Settings) -> str:
    """Logins are left out: a new password reads the same records."""
    names = {name for name in EventSettings.model_fields if not name.startswith("schema_registry")}
    names |= {"schema_registry_url", "kafka_topic"}
    return json.dumps(settings.model_dump(include=names, exclude_defaults=True), sort_keys=True)
