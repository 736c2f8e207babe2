"""How long a predicted rating takes through each interface, on a small store and a large one.

python bench/predict.py [--ratings N...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl

from headrace import Recommender, Settings
from headrace.settings.loading import as_environment
from headrace.store.store import Store
from headrace_batch.importing import import_file
from headrace_batch.refit import refit
from headrace_cli.demo.client import Client
from headrace_cli.demo.shop import item_name, simulate
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background

USER = "shopper-0"
"""The one with the most ratings."""


def milliseconds(work, repeat: int = 101) -> str:
    return f"{1000 * median(timeit.repeat(work, number=1, repeat=repeat)):,.2f}"


def row(ratings: int, folder: Path) -> list[str]:
    log = simulate(ratings, users=ratings // 20, items=ratings // 10)
    log.with_columns(value=1 + pl.col("timestamp") % 5).write_parquet(path := folder / "log")
    few, many = ([item_name(item) for item in range(count)] for count in (10, 1000))
    with LocalRedis() as redis:
        settings = Settings(redis_url=redis.url, rating_scale=(1, 5), api_port=0, metrics_port=0)
        recommender = Recommender(settings)
        recommender.learn(pl.read_parquet(path))
        recommender.refit()
        times = [milliseconds(partial(recommender.predict, USER, each)) for each in (few, many)]
        with Store.open(settings) as store:
            import_file(store, path, settings)
            generation = refit(store, settings, force=True)
        with serve_in_background(settings) as url:
            post = partial(Client(url, settings).post, "predict")
            times += [milliseconds(partial(post, {"user": USER, "items": x})) for x in (few, many)]
        command = [sys.executable, "-m", "headrace_cli", "predict", USER, *few]
        run = partial(subprocess.check_output, command, env=os.environ | as_environment(settings))
        times.append(milliseconds(run, 3))
    return [f"{ratings:,} ratings, {generation.items:,} items", *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", nargs="+", type=int, default=[10_000, 300_000])
    print("| store | library, 10 items | 1,000 | API, 10 items | 1,000 | command, 10 items |")
    for ratings in parser.parse_args().ratings:
        with tempfile.TemporaryDirectory() as folder:
            print("|", " | ".join(row(ratings, Path(folder))), "|", flush=True)


if __name__ == "__main__":
    main()
