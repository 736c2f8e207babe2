"""Whose a record is, when it could not be read as an event."""

import json
import re
from contextlib import suppress

import msgspec

_FIELD = re.compile(r'"([^"\\]{1,64})"\s*+:\s*+(?:"((?:[^"\\]|\\.)*+)|(-?\d++))')
_USER_NAME = re.compile(r"(?i)(user|visitor|customer|anonymous)[\W_]?(pseudo)?[\W_]?(id)?$")
_OTHER_NAME = re.compile(r"(?i)item|product|movie|article|sku|value|rating|time|event|list|^id$")
_CELL_BREAK = re.compile(r'[,;|"\x00-\x1f\ufffd]')


def likely_owners(raw: bytes, key: bytes | None) -> set[str]:
    r"""The values of fields named like a user's. Failing those, whatever else might be an id.

    >>> likely_owners(b'{"item": "7", "userId": 17, "timesta', b"partition-key")
    {'17'}
    >>> sorted(likely_owners(b'{"item": "7", "who": "zo\\u00eb"}', b"k"))
    ['k', 'zoë']
    """
    with suppress(msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        raw = msgspec.json.encode(msgspec.msgpack.decode(raw, type=dict))
    text = raw.decode(errors="replace")
    fields = [(name, number or _unescaped(quoted)) for name, quoted, number in _FIELD.findall(text)]
    owners = {value for name, value in fields if value and _USER_NAME.search(name)}
    if not owners:
        owners = {value for name, value in fields if not _OTHER_NAME.search(name)}
        if key:
            owners.add(key.decode(errors="replace"))
        elif not fields:
            owners = set(map(str.strip, _CELL_BREAK.split(text)))
    return owners - {""}


def _unescaped(quoted: str) -> str:
    try:
        return str(json.loads(f'"{quoted}"')).encode().decode()  # No lone surrogates.
    except ValueError:
        return quoted
