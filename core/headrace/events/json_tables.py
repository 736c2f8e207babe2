"""JSON Lines as a table. Polars reads it fast, but would bend a value to its column's type."""

import msgspec
import polars as pl

from headrace.events.blocks import as_bytes
from headrace.events.identity import WRITTEN_PATTERN
from headrace.events.parsing import parse_records
from headrace.events.values import MAX_RECORD_BYTES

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
