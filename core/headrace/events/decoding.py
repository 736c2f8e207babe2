"""Events from JSON and msgpack records."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import msgspec

from headrace.events.batch import Events, Refusal
from headrace.events.columns import Fault, Faults
from headrace.events.fields import chosen_fields
from headrace.events.records import Record, read_records
from headrace.events.values import MAX_RECORD_BYTES, Invalid
from headrace.settings.events import EventSettings

__all__ = ["Decoder", "Refusal", "parse_records"]

_from_json = msgspec.json.Decoder(dict).decode
_from_msgpack = msgspec.msgpack.Decoder(dict).decode
_MSGPACK_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_MALFORMED = (msgspec.DecodeError, ValueError, TypeError, OverflowError)


class Decoder:
    """Reads the records of a topic, each of which may be JSON or msgpack."""

    def __init__(self, settings: EventSettings) -> None:
        self._settings = settings
        self._chosen = chosen_fields(settings)

    def decode(
        self,
        payloads: Sequence[bytes | None],
        record_times_ms: Sequence[int],
        keys: Sequence[bytes | None] | None = None,
    ) -> tuple[Events, list[Refusal]]:
        """The events, in order, and a refusal for every other payload."""
        records, unparsed = parse_records(payloads)
        events, faults = read_records(records, self._chosen, self._settings, record_times_ms)
        faults.update(unparsed)
        return events, [
            Refusal(row, payloads[row] or b"", faults[row].reason) for row in sorted(faults)
        ]


def parse_records(payloads: Sequence[bytes | None]) -> tuple[list[Record], Faults]:
    """A record for each payload: an empty one, and a fault, where it cannot be parsed."""
    with suppress(RecursionError, *_MALFORMED):
        whole = cast(Sequence[bytes], payloads)
        if max(map(len, whole)) <= MAX_RECORD_BYTES:
            parse = _from_msgpack if whole[0] and whole[0][0] in _MSGPACK_MAP_STARTS else _from_json
            return list(map(parse, whole)), {}
    records: list[Record] = []
    faults = {}
    for row, payload in enumerate(payloads):
        try:
            records.append(_parse(payload))
        except Invalid as error:
            records.append({})
            faults[row] = Fault(str(error))
    return records, faults


def _parse(payload: bytes | None) -> dict[Any, Any]:
    if not payload:
        raise Invalid("the record is empty")
    if len(payload) > MAX_RECORD_BYTES:
        raise Invalid(f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB")
    packed = payload[0] in _MSGPACK_MAP_STARTS
    try:
        if packed:
            return _from_msgpack(payload)
        if b"NaN" in payload and payload.startswith(b"{"):  # Python writes this for no value.
            return dict(json.loads(payload))
        return _from_json(payload.removeprefix(BOM_UTF8))
    except RecursionError:
        raise Invalid("the record is nested too deeply") from None
    except _MALFORMED as error:
        form = "msgpack map" if packed else "JSON object"
        hint = "; name a file's encoding with --encoding" if "utf-8" in str(error).lower() else ""
        raise Invalid(f"not a {form}: {error}{hint}") from None
