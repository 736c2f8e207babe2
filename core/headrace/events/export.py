"""Events as JSON records, which every reader takes back exactly."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, repeat
from typing import Any

import msgspec
import numpy as np

from headrace.arrays import Doubles
from headrace.events.batch import InputRows
from headrace.events.identity import read_fingerprint, write_fingerprints


class _ExportedEvent(msgspec.Struct, omit_defaults=True, gc=False):
    user: str
    item: str
    timestamp: int | float
    event: str
    fingerprint: str
    value: float | None = None
    list: str | None = None
    order: str | None = None
    price: float | None = None
    currency: str | None = None
    storefront: str | None = None
    progress: float | None = None


def is_exported(record: Mapping[Any, Any]) -> bool:
    """Whether `json_records` wrote it."""
    return (
        "user" in record and "item" in record and read_fingerprint(record.get("fingerprint")) != 0
    )


def json_records(events: InputRows) -> list[bytes]:
    """One JSON object for each row, with its time in Unix seconds and its identity."""
    events = events.interleaved()
    whole = events.time % 10**6 == 0
    seconds = (events.time / 10**6).astype(object)
    seconds[whole] = events.time[whole] // 10**6
    records = map(
        _ExportedEvent,
        map(events.users.__getitem__, events.user.tolist()),
        map(events.names.__getitem__, events.item.tolist()),
        seconds.tolist(),
        map(events.names.__getitem__, events.kind.tolist()),
        write_fingerprints(events.fingerprint),
        _numbers(events.value),
        _texts(events.served),
        _texts(events.orders),
        _numbers(events.price),
        _texts(events.currencies),
        _texts(events.storefronts),
        _numbers(events.progress),
    )
    return list(map(msgspec.json.Encoder().encode, records))


def _numbers(column: Doubles | None) -> Iterable[float | None]:
    if column is None or np.isnan(column).all():
        return repeat(None)
    return [None if number != number else number for number in column.tolist()]


def _texts(by_row: dict[int, str]) -> Iterator[str | None]:
    return map(by_row.get, count()) if by_row else repeat(None)


def keyed_records(events: InputRows) -> Iterator[tuple[str, bytes]]:
    """Each event's user and its JSON, as a topic takes them."""
    events = events.interleaved()
    users = map(events.users.__getitem__, events.user.tolist())
    return zip(users, json_records(events), strict=True)
