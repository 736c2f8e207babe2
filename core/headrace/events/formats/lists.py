"""Records that hold a list of events, such as a session's clicks or an order's lines."""

from collections.abc import Iterator
from typing import Any, cast

from headrace.events.batch import RowError
from headrace.events.cells.values import MAX_PRODUCTS
from headrace.events.fields import chosen_fields, find_layout, nested, opened
from headrace.events.formats.parsing import Chunk
from headrace.events.presets.base import Record
from headrace.settings.events import EventSettings

_MAX_FIELDS = 100 * MAX_PRODUCTS


def list_paths(settings: EventSettings) -> list[str]:
    """Where a list may be on the way to the item. A position, as in `a.0.b`, picks one entry."""
    steps = settings.item_field.split(".") if settings.item_field and not settings.preset else []
    followers = enumerate([*steps, ""][1:], 1)
    return [".".join(steps[:end]) for end, following in followers if not following.isdigit()]


def unnested(chunk: Chunk, settings: EventSettings) -> Chunk:
    """A row for each entry of the list that holds the item, on its record's line."""
    paths, separator = list_paths(settings), settings.item_separator
    if separator and not paths:
        names = frozenset[str]().union(*cast(list[Record], chunk.content))
        paths = find_layout(names, chosen_fields(settings)).get("item", [])[:1]
    if not paths:
        return chunk
    records, origins, errors = list[Record](), list[int](), {}
    for row, record in enumerate(cast(list[Record], chunk.content)):
        if len(paths) > 1 and isinstance(record.get(paths[0]), str):
            record = {**record, paths[0]: opened(record[paths[0]])}
        if separator and isinstance(text := nested(record, paths[-1]), str):
            items = filter(None, map(str.strip, text.split(separator)))
            record = {**record, paths[-1]: list(items) or text}
        path = next((each for each in paths if isinstance(nested(record, each), list)), None)
        size, error = len(nested(record, path)) if path else 1, chunk.errors.get(row)
        if size > MAX_PRODUCTS or size * len(record) > _MAX_FIELDS:
            error = RowError(f"the list in {path!r} is too long; split the record")
        if error:
            errors[len(records)] = error
        records += [{}] if error else _entries(record, path, settings) if path else [record]
        origins += [row] * (len(records) - len(origins))
    lines = [chunk.lines[row] for row in origins]
    return Chunk(lines, records, lambda row: chunk.raw(origins[row]), errors)


def _entries(record: Record, path: str, settings: EventSettings) -> Iterator[Record]:
    """An entry's fields override its record's. The record's `id` is not used as an event id."""
    chosen = chosen_fields(settings)
    named = list(filter(None, chosen))
    inner = {name: name[len(path) + 1 :] for name in named if name.startswith(f"{path}.")}
    outer = {
        name: record[name] for name in record if name != path and (name != "id" or name in named)
    }
    for entry in nested(record, path):
        fields: dict[Any, Any] = dict(entry) if isinstance(entry, dict) else {path: entry}
        flat = {name: nested(fields, rest) for name, rest in inner.items()}
        flat = outer | {name: fields[name] for name in fields if name not in inner.values()} | flat
        flat |= {name: outer[name] for name in named if name in outer}
        if "type" in fields and "event" not in find_layout(frozenset(flat), chosen):
            flat["event"] = flat.pop("type", None)
        yield flat
