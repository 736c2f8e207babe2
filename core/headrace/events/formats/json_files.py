"""JSON Lines as a table. Polars reads it fast, but would bend a value to its column's type."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace.events.formats.parsing import parse_records
from headrace.events.formats.text import as_bytes, open_text
from headrace.events.identity import WRITTEN_PATTERN

_SAMPLE_CHARACTERS = 200_000
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[1-9a-cA-C][0-9a-fA-F]{3}|\\u0[0-9a-fA-F]{3})*"'
_WHOLE = r"0|-?[1-9][0-9]{0,17}"
_DECIMAL = r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]{0,14})\.[0-9]{1,17}"


def regular_table(text: str) -> pl.DataFrame | None:
    """The block's rows, if every line is flat and has the fields and types of the first ones."""
    sample, _ = parse_records(as_bytes(text[:_SAMPLE_CHARACTERS]).split(b"\n")[:-1])
    schema = {}
    fields: list[str] = []
    for name in dict.fromkeys(name for record in sample for name in record):
        types = {type(record.get(name)) for record in sample} - {type(None)}
        schema[name], value = _column_of(types)
        value = f'"{WRITTEN_PATTERN}"' if name == "fingerprint" else f"(?:{value}|null)"
        try:
            field = f"{pl.escape_regex(msgspec.json.encode(name).decode())}: ?{value}"
        except UnicodeEncodeError:
            return None
        optional = "" if name == "fingerprint" else "?"
        fields.append(f"(?:, ?{field}){optional}" if fields else field)
    try:
        lines = pl.Series([text[:-1]]).str.split("\n")[0]
        regular = lines.str.contains(rf"^\{{{''.join(fields)}\}}$")
        if not (fields and (regular & (lines.str.len_bytes() <= MAX_RECORD_BYTES)).all()):
            return None
        return pl.read_ndjson(text.encode(), schema=schema)
    except (pl.exceptions.PolarsError, UnicodeEncodeError):
        return None


def _column_of(types: set[type]) -> tuple[type[pl.DataType], str]:
    """A column's type, and the values that it holds exactly."""
    if types == {int}:
        return pl.Int64, _WHOLE
    if float in types:
        return pl.Float64, _DECIMAL
    return (pl.Boolean, "true|false") if bool in types else (pl.String, _TEXT)


STEP_CHARACTERS = 1 << 18

_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")], _NESTING[list(b"]}")] = 1, -1
_check = msgspec.json.Decoder(msgspec.Raw).decode


def array_values(path: Path, encoding: str | None) -> Iterator[tuple[list[bytes], range]]:
    """Those of an array, or the file's one object, some at a time, with their numbers."""
    with open_text(path, encoding) as text:
        first = text.read(1).removeprefix("\ufeff")
        while not first.strip():
            first = text.read(1) or "["
        rest = map(as_bytes, iter(lambda: text.read(STEP_CHARACTERS), ""))
        done = 0
        try:
            for values in _split(rest if first == "[" else chain([first.encode()], rest, [b"]"])):
                if not done and values == [b""]:
                    values = []
                for value in values:
                    if len(value) <= MAX_RECORD_BYTES:
                        _check(value)
                    done += 1
                yield values, range(done - len(values) + 1, done + 1)
        except (msgspec.DecodeError, RecursionError) as error:
            raise HeadraceError(
                f"{path} is neither JSON Lines nor one whole JSON value: row {done + 1:,}: {error}"
            ) from None


def _split(parts: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Cuts what follows an array's `[` at its own commas."""
    begun, escape, quoted, depth = b"", b"", False, 0
    for part in parts:
        plain = (escape + part).replace(b"\\\\", b"__").replace(b'\\"', b"__")[len(escape) :]
        codes = np.frombuffer(plain, np.uint8)
        in_text = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
        depths = depth + np.cumsum(_NESTING[codes] * ~in_text)
        escape, quoted, depth = b"\\" * plain.endswith(b"\\"), in_text[-1], depths[-1]
        closing = np.flatnonzero(depths < 0)[:1].tolist()
        commas = np.flatnonzero((codes == ord(",")) & (depths == 0) & ~in_text).tolist()
        cuts = [-1, *commas, *closing, len(part)]
        values = [part[start + 1 : end] for start, end in pairwise(cuts)]
        # Of a value too long to be a record, only enough is kept to refuse it.
        values[0] = begun + values[0][: MAX_RECORD_BYTES + 1 - len(begun)]
        begun = values.pop()
        if closing and (part[closing[0] :].rstrip() != b"]" or any(map(bytes.strip, parts))):
            raise msgspec.DecodeError("something follows the end of the array")
        if values:
            yield [each.strip() if len(each) <= MAX_RECORD_BYTES else each for each in values]
        if closing:
            return
    raise msgspec.DecodeError("the file is cut short")
