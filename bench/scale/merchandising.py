"""What each placement costs over HTTP, on a large catalogue whose stock keeps changing.

One API process serves a generated shop. The placements take turns, each for the same users.
"""

import os
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import uvloop

from bench.harness import commands
from bench.harness.measure import alternate
from bench.harness.tables import header, row
from bench.scale.large_catalogue import AISLE, generate
from bench.speed.api_load import Load, meanwhile, send
from headrace import Listing, Settings
from headrace.placements.built_in import PLACEMENTS
from headrace.store.store import Store
from headrace_batch.importing import import_file
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_cli.servers.process import free_port

K, CHANGES_A_SECOND, USERS, BOUGHT, STORES = 10, 100, 20_000, 0.2, 50
RULES = {
    "filter": "price < 80 AND stock > 0 AND brand != 'brand-1'",
    "boosts": [{"where": "brand = 'brand-0'", "by": 1.3}, {"where": "stock > 15", "by": 1.2}],
    "pins": [{"item": "7", "position": 2, "always": True}],
}
IN_HAND = {"filter": "category = item.category AND price > item.price / 2"}
LOCAL = {"filter": "stores = param.store"}
AFFORDABLE = {"filter": "stores = param.store AND price < param.budget"}


def fill(settings, items):
    """Returns the users."""
    user, item = generate(items, 1.0)
    user, item = user[user < USERS], item[user < USERS]
    random = np.random.default_rng(0)
    times = (
        time.time() - random.integers(86_400, 30 * 86_400, USERS)[user] + np.arange(len(user)) % 600
    )
    cells = zip(
        *(random.integers(most, size=items).tolist() for most in (100, 20, 30)), strict=True
    )
    with Store.open(settings) as store, tempfile.TemporaryDirectory() as folder:
        store.catalog.write(
            Listing(
                str(at),
                f"Product {at}",
                (f"aisle-{at // AISLE}",),
                {"price": f"{price}.99", "stock": str(stock), "brand": f"brand-{brand}"}
                | {"stores": tuple(f"s{(at * step) % STORES}" for step in (1, 3, 7, 11, 13))},
            )
            for at, (price, stock, brand) in enumerate(cells)
        )
        log = Path(folder, "log.parquet")
        event = np.where(random.random(len(user)) < BOUGHT, "purchase", "view")
        columns = {"user": user, "item": item, "event": event, "timestamp": times}
        pl.DataFrame(columns).write_parquet(log)
        import_file(store, log, settings)
        refit(store, settings, force=True)
    return np.unique(user).tolist()


def cpu_seconds(pid):
    """Of a process and those that it has started."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def add_options(parser):
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--repeats", type=int, default=3)


def run(given):
    with LocalRedis() as redis:
        # Making the stored lists after the import would slow whichever placements came first.
        settings = Settings(
            redis_url=redis.url, api_port=free_port(), api_processes=1, remake_share=0
        )
        users, port = fill(settings, given.items), settings.api_port
        paths, random = (
            [f"/v1/users/{user}/recommendations" for user in users],
            np.random.default_rng(),
        )

        def change_stock(count):
            chosen = random.choice(given.items, count, replace=False).tolist()
            changes = [{"item": str(at), "stock": int(random.integers(20))} for at in chosen]
            send(port, "PATCH", "items", changes)

        stores = [f"&param=store:s{at}" for at in random.integers(STORES, size=len(paths))]
        budgets = [f"{store}&param=budget:{random.uniform(20, 100):.2f}" for store in stores]

        def rate(placement, changes=False, params=("",)):
            """Requests a second, and the server's CPU seconds for each."""
            full = placement not in PLACEMENTS or PLACEMENTS[placement].seen != "only"
            options = " ".join(f"&placement={placement}{each}" for each in params)
            load = Load(port, paths, K, options, source=None, full=full)
            before = cpu_seconds(server.pid)
            with meanwhile(change_stock, CHANGES_A_SECOND) if changes else nullcontext():
                waits, took = uvloop.run(load.run(given.seconds))
            return len(waits) / took, (cpu_seconds(server.pid) - before) / load.count

        ways = {name: (name,) for name in PLACEMENTS} | {
            "a filter, two boosts and a pin": ("home",),
            "the same, while stock changes": ("home", True),
            "a filter on the item in hand": ("dearer",),
            f"a parameter with {STORES} values": ("local", False, stores),
            "the same, and a new budget each time": ("affordable", False, budgets),
        }
        with commands.Running(settings, "serve") as server:
            server.wait_for(lambda: commands.fetch(port, "/readyz") is not None, pause=0.1)
            own = {"home": RULES, "dearer": IN_HAND, "local": LOCAL, "affordable": AFFORDABLE}
            for name, rules in own.items():
                send(port, "PUT", f"placements/{name}", rules)
                # The first request reads the columns.
                commands.fetch(port, f"{paths[0]}?placement={name}{budgets[0]}")
            rates = alternate(given.repeats, *(partial(rate, *way) for way in ways.values()))
    header("placement", "requests a second", "range", "of for-you", "CPU a request, us")
    plain = np.median(rates[0], axis=0)[0]
    for name, runs in zip(ways, rates, strict=True):
        (usual, cpu), (low, _), (high, _) = np.median(runs, axis=0), min(runs), max(runs)
        spread = f"{low:,.0f} to {high:,.0f}"
        row(name, f"{usual:,.0f}", spread, f"{usual / plain:.0%}", f"{cpu * 1e6:,.0f}")
