"""Writes the store in this folder: `python tests/store/version_1/make.py`.

It runs at commit eaf919c, which released format 1, and is never run again.
"""

import gzip
import json
from base64 import b64encode
from itertools import chain
from pathlib import Path

import redis

from headrace.events.decoding import Decoder
from headrace.settings import Settings
from headrace.store.backups import back_up
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.watermarks import OffsetSpan, Progress
from headrace.store.purging import expire
from headrace.store.store import Store
from headrace_batch.exporting import export_events
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.erasing import purge
from headrace_stream.step import Step, Tally

HERE = Path(__file__).parent
START = 1_700_000_000


def event(user, item, second=0, **fields):
    return {"user": user, "item": item, "timestamp": START + second, **fields}


CROWD = [
    event(f"visitor-{user}", f"item-{(user + step) % 12}", 10 * user + step)
    for user in range(30)
    for step in range(4)
]
TYPES = ("click", "view", "cart", "purchase", "rating", "like", "dislike", "shared")
SHAPES = [
    *(event("007", f"item-{at}", at, event=kind) for at, kind in enumerate(TYPES)),
    event("007", "007", 20.5, value=4.5, list="home"),
    event("007", "日本 {x}:/", 21.000001, id="e1"),
    event("007", "1e5", -START, value=-0.25),
    event("zoë {0}:*", "NA", 2_400_000_000, list="año"),
    {"user": "zoë {0}:*", "item": "item-1"},
]
ERASED = [
    event("forgotten", "item-1"),
    event("forgotten", "item-2", 2_400_000_000),
    event("asked", "item-1"),
    event("visitor-0", "spam"),
    event("visitor-1", "ancient", -START - 10**9),
]
LETTERS = [
    DeadLetter("events/0@3", b"\xff\x00", "not a JSON object", b"key", 1000 * START),
    DeadLetter("clicks.csv:7", b"bo,,", "it has no item", user="bo"),
]


def fill(store, settings):
    step, decoder = Step(store, settings, Tally()), Decoder(settings)

    def send(rows, letters=(), progress=None):
        payloads = [json.dumps(row).encode() for row in rows]
        events, refusals = decoder.decode(payloads, [1000 * (START + 500)] * len(rows))
        assert not refusals, refusals
        step.publish(step.append(events, letters, progress))

    send(CROWD + ERASED + SHAPES[:4], LETTERS)
    store.histories.forget("forgotten")
    send([{"user": "asked", "event": "erase", "timestamp": START + 1}])
    purge(store, settings, items=["spam"])
    expire(store.server, days=25_000)
    refit(store, settings)
    step.close()
    step = Step(store, settings, Tally())
    send(SHAPES, progress=Progress("headrace/events/id/events", {0: OffsetSpan(None, 140)}))
    store.watermarks.advance(Progress("headrace/events/id/lists", {0: OffsetSpan(None, 140)}))
    step.close()


def commands(client, key):
    """Those that make `key` again, without the key. `DUMP` would need this Redis's version."""
    match client.type(key):
        case b"string":
            return [[b"SET", client.get(key)]]
        case b"hash":
            return [[b"HSET", *pair] for pair in client.hgetall(key).items()]
        case b"zset":
            members = client.zrange(key, 0, -1, withscores=True)
            return [[b"ZADD", b"%d" % score, member] for member, score in members]
        case b"stream":
            return [[b"XADD", at, *chain(*entry.items())] for at, entry in client.xrange(key)]
    raise NotImplementedError(key)


def main():
    with LocalRedis() as server, redis.Redis.from_url(server.url) as client:
        settings = Settings(redis_url=server.url, forget_event="erase")
        with Store.open(settings) as store, (HERE / "events.jsonl").open("wb") as events:
            fill(store, settings)
            export_events(store, events)
            back_up(store, HERE / "backup")
        keys = {
            key.decode().removeprefix(settings.key_prefix): [
                [b64encode(part).decode() for part in command] for command in commands(client, key)
            ]
            for key in sorted(client.scan_iter())
        }
    (HERE / "keys.json.gz").write_bytes(gzip.compress(json.dumps(keys).encode(), mtime=0))
    (HERE / "erased.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ERASED))


if __name__ == "__main__":
    main()
