"""The part of the outcomes that no recount of events can rebuild, and how a backup holds it.

That is the sizes of experiments' groups, and the names under which events may be counted.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from headrace.outcomes.experiments import Experiment
from headrace.outcomes.rates import DAY, by_row
from headrace.outcomes.results import Counted
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import Command, Session, pages, scan_keys, script
from headrace.store.users.credits import DAYS_KEPT, read_tables

KEPT_SECONDS = DAYS_KEPT * DAY
MOST_TRUSTED = 1000
"""An event can arrive before its list is counted, so this many unknown origins are counted too."""
MOST_STOREFRONTS, MOST_UNPROVEN = 64, 32
"""Anybody can name a storefront, so the last places are kept for established ones."""

SavedKey = tuple[str, int, bytes | list[bytes]]
"""What follows the stem, when it expires (or -1), and a string or a hash's fields and values."""

# KEYS: the totals, the rows' names, the names that were taken on trust, the storefronts.
# ARGV: the most names to take on trust, the most storefronts, then each name.
_ADMIT = """#!lua flags=allow-oom
local admitted = {}
for at = 3, #ARGV do
  local name, key, most = ARGV[at], KEYS[3], ARGV[1]
  if string.sub(name, 1, 1) == '@' then key, most = KEYS[4], ARGV[2] end
  if redis.call('HEXISTS', KEYS[1], name .. ':lists') == 1
      or redis.call('HEXISTS', KEYS[2], name .. ':lists') == 1 then
    redis.call('HDEL', key, name)
    table.insert(admitted, name)
  elseif redis.call('HEXISTS', key, name) == 1 or redis.call('HLEN', key) < tonumber(most) then
    redis.call('HSET', key, name, '')
    table.insert(admitted, name)
  end
end
return admitted
"""


def admit(session: Session, names: Iterable[str], storefronts: int = MOST_UNPROVEN) -> set[str]:
    """Those that may be counted, so that made-up list ids and storefronts take bounded room."""
    totals = session.keys.outcomes
    touched = [totals, session.keys.outcome_rows, totals + ":trusted", totals + ":storefronts"]
    asked = (script(_ADMIT, touched, MOST_TRUSTED, storefronts, *p) for p in pages(names))
    return {name.decode() for reply in session.pipeline(*asked) for name in reply}


class _Started(msgspec.Struct):
    """As an earlier version stored an experiment."""

    experiment: Experiment
    time: int


def enrolling(
    keys: KeyNames, users: Mapping[tuple[int, int], list[str]], served: bool
) -> Iterator[Command]:
    """Takes, by experiment and arm, the user of each list, or else the users who sent events."""
    for (number, arm), some in users.items():
        sketch = _users_key(keys, number, arm if served else f"active:{arm}")
        yield from (("PFADD", sketch, *page) for page in pages(set(some)))
        yield "EXPIRE", sketch, KEPT_SECONDS
        if served:
            yield "HINCRBYFLOAT", _experiment_key(keys, number), f"{arm}:lists", len(some)
            yield "EXPIRE", _experiment_key(keys, number), KEPT_SECONDS


def read_counted(session: Session, on_record: Sequence[Experiment]) -> Iterator[Counted]:
    """The newest first."""
    keys, experiments = session.keys, {each.number: each for each in on_record}
    earlier = {}
    for packed in session.call(("HVALS", keys.earlier_experiments)):
        started = msgspec.json.decode(packed, type=_Started)
        own = earlier[started.experiment.number] = started.experiment
        last = session.call(("HGET", _experiment_key(keys, own.number), "last"))
        if own.number in experiments or last:
            own = experiments.get(own.number) or replace(own, end=int(last) * 1_000_000)
            start = started.time * 1_000_000
            experiments[started.experiment.number] = replace(own, start=start, from_release=True)
    tables = read_tables(session, [f"experiment:{number}" for number in experiments])
    for number, experiment in sorted(experiments.items(), key=lambda pair: -pair[1].start):
        arms = range(len(experiment.arms))
        served = [_users_key(keys, number, arm) for arm in arms]
        stored, together, *sizes = session.pipeline(
            ("HGETALL", _experiment_key(keys, number)),
            ("PFCOUNT", _users_key(keys, number, "active"), *served),
            *(("PFCOUNT", key) for key in served),
            *(("PFCOUNT", served[arm], _users_key(keys, number, f"active:{arm}")) for arm in arms),
        )
        listed, users = sizes[: len(arms)], sizes[len(arms) :]
        if number in earlier:  # Its active users were counted as one.
            users = [max(users[at], round(together * experiment.arms[at].share)) for at in arms]
        rows = by_row(fields(stored), tables[f"experiment:{number}"])
        yield Counted(experiment, rows, listed, users, number not in earlier)


def _experiment_key(keys: KeyNames, number: int) -> str:
    return f"{keys.outcomes}:experiment:{number}"


def _users_key(keys: KeyNames, number: int, arm: int | str) -> str:
    """A HyperLogLog, which holds no id."""
    return f"{keys.outcomes}:users:{number}:{arm}"


def fields(flat: list[bytes]) -> dict[str, str]:
    """From the reply to `HGETALL`."""
    texts = list(map(bytes.decode, flat))
    return dict(zip(texts[::2], texts[1::2], strict=True))


def saved_keys(session: Session) -> Iterator[list[SavedKey]]:
    stem = session.keys.outcomes + ":"
    for page in pages(sorted(set(chain.from_iterable(scan_keys(session, stem)))), 20):
        names = [key[len(stem) :].decode() for key in page]
        reads = [("GET" if name.startswith("users:") else "HGETALL", stem + name) for name in names]
        contents = session.pipeline(*reads)
        ends = session.pipeline(*(("EXPIRETIME", key) for key in page))
        yield [row for row in zip(names, ends, contents, strict=True) if row[2]]


def restore_keys(session: Session, rows: Iterable[SavedKey]) -> None:
    for name, end, content in rows:
        key = f"{session.keys.outcomes}:{name}"
        session.call(
            ("SET", key, content) if isinstance(content, bytes) else ("HSET", key, *content)
        )
        if end > 0:
            session.call(("EXPIREAT", key, end))
