"""The events that the demo plays: a past to import, a present to stream, and one new visitor."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from headrace.events.encoding import json_records
from headrace.events.files import read_events

from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.settings import Settings
from headrace_cli.demo.shop import simulate
from headrace_cli.reports import REFUSALS_SHOWN, warn_of_refusals

PAST_SHARE = 0.9
SHOP_CLICKS = ["Cedar tent", "Cedar sleeping bag", "Maple espresso machine", "Maple coffee grinder"]


@dataclass(frozen=True)
class Story:
    past: Path
    present: Path | None
    """None if the log is too short to have one."""
    clicks: list[str]
    """What the new visitor clicks on."""
    end: int
    """The last event's time, in Unix microseconds."""


def shop_story(folder: Path, settings: Settings) -> Story:
    path = folder / "shop.parquet"
    simulate(end=time.time() - 60).write_parquet(path)
    return replace(log_story(path, folder, settings), clicks=SHOP_CLICKS)


def log_story(path: Path, folder: Path, settings: Settings) -> Story:
    """Cuts a log in two by time. The visitor repeats the clicks of one of its last users."""
    log = read_events(path, settings)
    past, present = folder / "past.jsonl", folder / "present.jsonl"
    last, refusals, refused, written = None, [], 0, 0
    for events, bad in log.chunks(50_000):
        refusals += bad[: REFUSALS_SHOWN - len(refusals)]
        refused += len(bad)
        lines = [record + b"\n" for record in json_records(events)]
        cut = max(0, round(log.total * PAST_SHARE) - written)
        for part, its_lines in ((past, lines[:cut]), (present, lines[cut:])):
            with part.open("ab") as file:
                file.writelines(its_lines)
        written += len(lines)
        last = events if len(events) else last
    warn_of_refusals(path, refused, refusals)
    if last is None:
        raise HeadraceError(f"{path} holds no event to show")
    has_present = present.stat().st_size > 0
    return Story(past, present if has_present else None, _last_clicks(last), int(last.time.max()))


def _last_clicks(events: Events) -> list[str]:
    """The items of the latest user who has enough of them, else of the user who has most."""
    items: dict[int, list[str]] = defaultdict(list)
    for user, item in zip(events.user[::-1].tolist(), events.item[::-1].tolist(), strict=True):
        if events.names[item] not in items[user]:
            items[user].insert(0, events.names[item])
        if len(items[user]) == len(SHOP_CLICKS):
            break
    return max(items.values(), key=len)
