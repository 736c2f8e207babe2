"""Writes `site/`: a store that runs on Kafka, its topics, its backup and a saved `Recommender`.

It runs at commit fefabf2, the second release of format 1, and is never run again.
"""

import asyncio
import gzip
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import redis
import urllib3
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from headrace import Recommender
from headrace.settings import Settings
from headrace.settings.loading import as_environment
from headrace.store.store import Store
from headrace_cli.servers import LocalKafka, LocalRedis
from headrace_stream.api import serve_in_background
from headrace_stream.kafka.topics import Topics
from headrace_stream.worker.worker import worker_in_background

HERE = Path(__file__).parent / "site"
NAME = "released-site"
"""The key prefix, the topic and the group."""
START, YEAR_2100 = 1_700_000_000, 4_102_444_800
AISLES, SHELF = ("tea", "saw", "pen"), 12
random = np.random.default_rng(0)

ITEMS = [
    {
        "item": f"{aisle}-{number}",
        "title": f"Thing {number} of {aisle}",
        "categories": [aisle],
        "price": 5 + number,
        "stock": number % 4,
    }
    for aisle in AISLES
    for number in range(SHELF)
]
ITEMS[1] |= {"hidden": True}
ITEMS[2] |= {"available_from": YEAR_2100}
ITEMS[3] |= {"expires": START}
ITEMS[5] |= {"group": "pots", "tags": ["gift", "año"], "embedding": [0.5, -1.0]}
ITEMS[6] |= {"group": "pots", "fragile": True, "embedding": [0.25, 2.0]}
PLACEMENTS = {
    "in-stock": {"filter": "stock > 0", "fields": ["price"], "per_category": 4},
    "home": {
        "pins": [{"item": "pen-7", "position": 1}, {"item": "saw-7", "position": 3, "end": START}],
        "boosts": [{"where": "price < 10", "by": 2}],
    },
    "trial": {"variants": [{"placement": "in-stock", "share": 0.5}]},
}
USERS = [f"user-{user}" for user in range(0, 110, 11)]


def event(user, item, second, **fields):
    return {"user": user, "item": item, "timestamp": START + second, **fields}


def visits(users):
    """Each user keeps to one aisle, and ends with an order of two lines."""
    for user in users:
        for step, number in enumerate(random.choice(SHELF, 6, replace=False).tolist()):
            bought = {"event": "purchase", "order": f"o-{user}", "price": 5 + number, "value": 2}
            fields = bought if step >= 4 else {"event": ("view", "click", "cart", "view")[step]}
            yield event(f"user-{user}", f"{AISLES[user % 3]}-{number}", 100 * user + step, **fields)


EARLY = [
    *visits(range(100)),
    event("phone", "saw-9", 1),
    event("tablet", "pen-9", 2),
    event("forgotten", "tea-0", 3),
    event("forgotten-phone", "tea-4", 4),
    event("robot", "saw-0", 5),
    *(event(f"user-{user}", "spam", 6) for user in range(5)),
]
LATE = list(visits(range(100, 110)))
ERASED = EARLY[-8:]


class Site:
    def __init__(self, settings, store, url):
        self.settings, self.store, self.url, self.sent = settings, store, url, 0

    def ask(self, method, path, body=None):
        answer = urllib3.request(method, self.url + path, json=body, timeout=120)
        assert answer.status < 300, answer.data
        return answer.json()

    def command(self, *arguments):
        command = [sys.executable, "-m", "headrace_cli", *map(str, arguments)]
        return subprocess.check_output(command, env=os.environ | as_environment(self.settings))

    def send(self, rows):
        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self.settings.kafka_bootstrap) as sender:
                for sent in [await sender.send(NAME, json.dumps(row).encode()) for row in rows]:
                    await sent

        asyncio.run(send())
        self.sent += len(rows)
        while not any(
            source.endswith("/lists") and offsets == {0: self.sent}
            for source, offsets in self.store.watermarks.everything().items()
        ):
            time.sleep(0.1)


def fill(site):
    ask = site.ask
    ask("POST", "/v1/items", [*ITEMS, {"item": "gone"}, {"item": "recalled", "hidden": True}])
    ask("DELETE", "/v1/items/gone")
    ask("DELETE", "/v1/items/recalled")
    ask("PATCH", "/v1/items/saw-1", {"hidden": True, "stock": None})
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as feed:
        print("item,title,colour\npen-0,Blue pen,blue", file=feed, flush=True)
        site.command("catalog", feed.name)
    site.send([*EARLY, {"user": "user-1", "item": "tea-0", "timestamp": "never"}, "no object"])
    for name, placement in {"home": {}, "removed": {}}.items():
        ask("PUT", f"/v1/placements/{name}", placement)
    for name, placement in PLACEMENTS.items():
        ask("PUT", f"/v1/placements/{name}", placement)
    ask("DELETE", "/v1/placements/removed")
    ask("POST", "/v1/aliases", {"alias": "phone", "user": "user-0"})
    ask("POST", "/v1/aliases", {"alias": "forgotten-phone", "user": "forgotten"})
    site.send([{"event": "identify", "user": "user-11", "alias": "tablet", "timestamp": START}])
    site.command("forget", "forgotten")
    site.command("purge", "--item", "spam")
    site.command("purge", "--user", "robot")
    site.command("refit")
    time.sleep(3)  # The worker and the API load the generation.
    site.send(LATE)
    for user in USERS:
        shown = ask("GET", f"/v1/users/{user}/recommendations?placement=trial&k=3")
        first, led = shown["items"][0]["item"], {"list": shown["list"]}
        bought = {"event": "purchase", "order": f"again-{user}", "price": 9.5}
        site.send([event(user, first, 20_000, **led), event(user, first, 20_001, **led, **bought)])
    time.sleep(10)  # The API's counts reach Redis, and the worker ends its sweep.


def answers(site):
    lists = [
        *(f"/v1/users/{user}/recommendations?k=5" for user in [*USERS, "phone"]),
        *(f"/v1/users/user-1/recommendations?k=5&placement={name}" for name in PLACEMENTS),
        "/v1/items/saw-5/similar?k=5",
        "/v1/trending?k=5",
        "/v1/recommendations?k=3&placement=bought-together&items=pen-3",
    ]
    return {
        "lists": {path: site.ask("GET", path + "&track=false") for path in lists},
        "items": {row["item"]: site.ask("GET", f"/v1/items/{row['item']}") for row in ITEMS},
        "placements": site.ask("GET", "/v1/placements")["placements"],
        "outcomes": site.ask("GET", "/v1/outcomes"),
        "stored": {user: json.loads(site.store.lists.read([user])[0]) for user in USERS},
        "erased": ERASED,
    }


def save_recommender():
    recommender = Recommender(Settings(factors=8))
    recommender.update_catalog([*ITEMS, {"item": "gone"}], removed="gone")
    recommender.learn(EARLY)
    recommender.refit()
    recommender.learn(LATE)
    for name, placement in PLACEMENTS.items():
        recommender.set_placement(name, placement)
    recommender.save(saved := io.BytesIO())
    (HERE / "recommender.npz.gz").write_bytes(gzip.compress(saved.getvalue(), mtime=0))
    return {
        name: {
            user: {each.item: each.score for each in recommender.recommend(user, 5, placement=name)}
            for user in USERS
        }
        for name in ["for-you", "buy-again", *PLACEMENTS]
    }


def text(content):
    return None if content is None else b64encode(content).decode()


def commands(client, key):
    """Those that make `key` again, without the key. `DUMP` would need this Redis's version."""
    match client.type(key):
        case b"string":
            return [[b"SET", client.get(key)]]
        case b"hash":
            return [[b"HSET", *pair] for pair in client.hgetall(key).items()]
        case b"list":
            return [[b"RPUSH", *client.lrange(key, 0, -1)]]
        case b"zset":
            members = client.zrange(key, 0, -1, withscores=True)
            return [[b"ZADD", b"%d" % score, member] for member, score in members]
        case b"stream":
            return [[b"XADD", at, *chain(*entry.items())] for at, entry in client.xrange(key)]
    raise NotImplementedError(key)


async def dump_topic(settings, name):
    with closing(Topics(settings)) as topics:
        found = await topics.find(name)
    options = {"bootstrap_servers": settings.kafka_bootstrap, "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(name, **options) as consumer:
        (end,) = (await consumer.end_offsets([TopicPartition(name, 0)])).values()
        records = [await consumer.getone() for _ in range(end)]
    rows = [[text(record.key), text(record.value), record.timestamp] for record in records]
    return {"id": str(found.id), "records": rows}


def write(name, content):
    (HERE / name).write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))


def main():
    HERE.mkdir(exist_ok=True)
    with LocalRedis() as server, LocalKafka() as kafka, redis.Redis.from_url(server.url) as client:
        kafka.create_topic(NAME, partitions=1)
        settings = Settings(
            redis_url=server.url,
            kafka_bootstrap=kafka.bootstrap,
            **dict.fromkeys(["key_prefix", "kafka_topic", "kafka_group"], NAME),
            identify_event="identify",
            factors=8,
            list_size=5,
            explore_share=0,
            api_port=0,
            api_timeout_seconds=60,
            metrics_port=0,
        )
        with Store.open(settings) as store, serve_in_background(settings) as url:
            site = Site(settings, store, url)
            with worker_in_background(settings):
                fill(site)
            found = answers(site)
            found["events"] = list(map(json.loads, site.command("export").splitlines()))
            site.command("backup", HERE / "backup")
        keys = {
            key.decode().removeprefix(NAME): [list(map(text, row)) for row in commands(client, key)]
            for key in sorted(client.scan_iter())
        }
        topics = {
            "events": asyncio.run(dump_topic(settings, NAME)),
            "journal": asyncio.run(dump_topic(settings, settings.journal_topic)),
        }
    write("keys.json.gz", keys)
    write("kafka.json.gz", {"name": NAME, "bootstrap": kafka.bootstrap, "topics": topics})
    write("answers.json.gz", found | {"recommender": save_recommender()})


if __name__ == "__main__":
    main()
