"""Events from a vendor's records."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from headrace.arrays import Keys
from headrace.events.columns import assemble
from headrace.events.encoding import is_exported
from headrace.events.faults import Fault, Faults, Reading
from headrace.events.fields import ROLES
from headrace.events.identity import UNSET
from headrace.events.presets.flattening import Flat, Flattener
from headrace.events.presets.preset import Record
from headrace.events.roles import Column
from headrace.events.times import as_moment
from headrace.events.values import Invalid, read_id
from headrace.settings.events import EventSettings

_COLUMNS = (*ROLES, "fingerprint", "meaning")


def read_vendor_records(
    records: Sequence[Record],
    settings: EventSettings,
    record_times_ms: Sequence[int] | None = None,
    users: Sequence[Any] | None = None,
) -> Reading:
    """A record with one bad product is refused, and its other products are events all the same."""
    flattener = Flattener(settings)
    flat: list[Flat] = []
    origins: list[int] = []
    faults: Faults = {}
    for row, record in enumerate(records):
        if "fingerprint" in record and is_exported(record):
            flat.append({**record, "timestamp": as_moment(record.get("timestamp")), "line": 0})
            origins.append(row)
            continue
        try:
            found = flattener.flatten(record)
        except Invalid as error:
            faults[row] = Fault(str(error))
            with suppress(Invalid):
                user = read_id(users[row] if users else flattener.user(record))
                faults[row] = Fault(str(error), user=user or None)
            continue
        if isinstance(found, str):
            faults[row] = Fault(found[:200], skipped=True)
            continue
        flat += [event | {"user": users[row]} for event in found] if users else found
        origins += [row] * len(found)
    cells = {role: [event.get(role) for event in flat] for role in _COLUMNS}
    columns = {
        role: Column(column)
        for role, column in cells.items()
        if any(cell is not None for cell in column)
    }
    times = record_times_ms and [record_times_ms[row] for row in origins]
    events, flat_faults, kept = assemble(columns, len(flat), settings, times)
    if any(lines := [flat[at].get("line", 0) for at in kept.tolist()]):
        _tell_repeats_apart(events.fingerprint, (kept - lines).tolist())
    for at, fault in flat_faults.items():
        if role := fault.missing:
            chosen = getattr(settings, f"{role}_field")
            names = ", ".join([chosen] if chosen else flattener.preset.fields[role])
            reason = f"a {flat[at].get('event')} event has no {role} (looked for: {names})"
            fault = fault._replace(reason=reason, skipped=False)
        faults.setdefault(origins[at], fault)
    return Reading(events, faults, np.array(origins, np.int64)[kept])


def _tell_repeats_apart(fingerprints: Keys, orders: list[int]) -> None:
    """Two lines of one order may hold one product, as in two sizes. The second gets the next."""
    seen: dict[tuple[int, int], int] = {}
    for row, key in enumerate(zip(fingerprints.tolist(), orders, strict=True)):
        repeats = seen[key] = seen.get(key, -1) + 1
        if repeats and key[0] != UNSET:
            fingerprints[row] = (key[0] + repeats) % 2**64
