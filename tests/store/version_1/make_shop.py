"""Writes `shop/`: a store that serves a learned generation, its backup, and saved models.

It runs at commit eaf919c, which released format 1, and is never run again.
"""

import gzip
import json
from base64 import b64encode
from pathlib import Path

import numpy as np
import redis
from make import START, commands
from scipy.sparse import csr_array

from headrace import Listing
from headrace.challengers import MODELS
from headrace.events.decoding import Decoder
from headrace.settings import Settings
from headrace.store.answers import fresh_list, fresh_ratings
from headrace.store.backups import back_up
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.step import Step, Tally

HERE = Path(__file__).parent / "shop"
AISLES, ITEMS = 4, 20
random = np.random.default_rng(0)


def visits(users, start):
    """Each user keeps to one aisle."""
    for user in users:
        for step, item in enumerate(random.choice(ITEMS, 7, replace=False).tolist()):
            kind = ("view", "view", "cart", "purchase", "rating")[(user + step) % 5]
            yield {
                "user": f"user-{user}",
                "item": f"aisle-{user % AISLES}-{item}",
                "timestamp": START + start + 100 * user + step,
                "event": kind,
                **({"value": 1 + item % 5} if kind == "rating" else {}),
            }


def fill(store, settings):
    def send(rows):
        step, payloads = Step(store, settings, Tally()), [json.dumps(row).encode() for row in rows]
        events, _ = Decoder(settings).decode(payloads, [1000 * START] * len(payloads))
        step.publish(step.append(events, ()))
        step.close()

    store.catalog.write(
        Listing(f"aisle-{aisle}-{item}", f"Thing {item} of {aisle}", (f"aisle-{aisle}",))
        for aisle in range(AISLES)
        for item in range(ITEMS + 1)
    )
    send(visits(range(300), 0))
    refit(store, settings)
    send(visits(range(300, 320), 0))


def save_models():
    matrix = csr_array(random.integers(1, 6, (30, 12)) * (random.random((30, 12)) < 0.4), dtype="f")
    for name, kind in MODELS.items():
        model = kind().fit(matrix, times=matrix)
        model.save(HERE / f"{name}.npz")
        yield name, model.recommend(0, 5).items.tolist()


def main():
    HERE.mkdir()
    with LocalRedis() as server, redis.Redis.from_url(server.url) as client:
        settings = Settings(redis_url=server.url, factors=8, challengers=["ease", "bpr"])
        with Store.open(settings) as store:
            fill(store, settings)
            back_up(store, HERE / "backup")
            users = [f"user-{user}" for user in range(0, 320, 15)]
            lists = {user: fresh_list(store, settings, user, 10)["items"] for user in users}
            ratings = fresh_ratings(store, settings, "user-0", ["aisle-0-0", "aisle-0-4"]).items
        keys = {
            key.decode().removeprefix(settings.key_prefix): [
                [b64encode(part).decode() for part in command] for command in commands(client, key)
            ]
            for key in sorted(client.scan_iter())
        }
    (HERE / "keys.json.gz").write_bytes(gzip.compress(json.dumps(keys).encode(), mtime=0))
    answers = {
        "lists": {user: [entry["item"] for entry in entries] for user, entries in lists.items()},
        "ratings": {each.item: each.rating for each in ratings},
        "models": dict(save_models()),
    }
    (HERE / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
