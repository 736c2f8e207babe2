"""From Kafka's records to events and dead letters."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace.arrays import Longs
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.events.formats.messages import Decoder
from headrace.settings import Settings
from headrace.settings.events import EventSettings
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.watermarks import VerifiedSettings
from headrace.store.store import Store
from headrace_stream.kafka.unpacking import KafkaRecord
from headrace_stream.monitoring.monitor import Counters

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


class ConfigGuard:
    """Stops a worker whose settings do not fit the topic.

    It ends for good, for every worker with these settings, once one accepts events.
    """

    def __init__(self, store: Store, settings: Settings) -> None:
        self._settings = settings
        self._verified_settings = VerifiedSettings(store.server, _decoding_settings(settings))
        self._over = False
        self._failures: dict[str, str] = {}
        """Reasons by origin: a record that is read again after an outage counts once."""
        self._skipped = 0
        self.holding = False

    def check(self, accepted: int, dead_letters: Sequence[DeadLetter], skipped: int) -> None:
        if self._over or not (accepted or dead_letters or skipped or self.holding):
            return
        if not self._verified_settings.is_known():
            self.holding = self._settings.stop_after_failures > 0
            if self.holding:
                self._count_failures(accepted, dead_letters, skipped)
            if not accepted:
                return
            self._verified_settings.record()
        self._over, self.holding = True, False

    def _count_failures(
        self, accepted: int, dead_letters: Sequence[DeadLetter], skipped: int
    ) -> None:
        self._failures.update((letter.origin, letter.reason) for letter in dead_letters)
        if nearly_all_fail(accepted, len(self._failures), self._settings):
            origin, reason = next(iter(self._failures.items()))
            raise wrong_settings(accepted, len(self._failures), f"The first, {origin}: {reason}")
        # With no preset, a wrong item field makes every type with no weight look like `login`.
        self._skipped += 0 if self._settings.preset else skipped
        lacking = self._skipped // _SKIPS_FOR_EACH_FAILURE
        if not accepted and nearly_all_fail(0, lacking, self._settings):
            raise wrong_settings(0, self._skipped, "None had an item; see --item-column")


def _decoding_settings(settings: Settings) -> str:
    """Logins are left out: a new password reads the same records."""
    names = {name for name in EventSettings.model_fields if not name.startswith("schema_registry")}
    names |= {"schema_registry_url", "kafka_topic"}
    return json.dumps(settings.model_dump(include=names, exclude_defaults=True), sort_keys=True)


class Decoded(NamedTuple):
    events: Events
    dead_letters: list[DeadLetter]
    record_times: Longs
    """In milliseconds; -1 for a record that gave no event."""


class EventDecoder:
    def __init__(self, store: Store, settings: Settings, counters: Counters) -> None:
        self._decoder, self._counters = Decoder(settings), counters
        self._keyed = settings.user_from_key
        self._config_guard = ConfigGuard(store, settings)

    @property
    def holding(self) -> bool:
        """While true, neither offsets nor watermarks may advance."""
        return self._config_guard.holding

    def decode(self, records: list[KafkaRecord]) -> Decoded:
        """Raises `HeadraceError` if the settings plainly do not fit the topic."""
        lap = self._counters.steps.stopwatch(running=bool(records))
        values, times = [each.value for each in records], [each.timestamp for each in records]
        keys = [record.key for record in records] if self._keyed else None
        events, faults, *_ = reading = self._decoder.read(values, times, keys)
        dead_letters = [
            DeadLetter(origin(records[at]), raw, why, records[at].key, times[at], user=user)
            for at, raw, why, user in reading.refusals(values.__getitem__)
        ]
        skipped = len(faults) - len(dead_letters)
        self._config_guard.check(len(events), dead_letters, skipped)
        self._counters.skipped += skipped
        record_times = np.array(times, np.int64)
        record_times[list(faults)] = -1
        lap("decode")
        return Decoded(events.split(), dead_letters, record_times)


def origin(record: KafkaRecord) -> str:
    return f"{record.topic}/{record.partition}@{record.offset}"
