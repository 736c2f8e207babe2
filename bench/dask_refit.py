"""The refit on Dask against the local one, and its ALS against Spark MLlib's.

    python bench/dask_refit.py refit LOG [--workers 2]
    python bench/dask_refit.py als LOG [--spark PYTHON] [--blocks 2 4 10]

`refit` runs `headrace refit` both ways on one store, and prints each one's time, gate scores and
peak memory by process (Linux only).

`als` fits the refit's matrix from scratch: here, on a Dask worker for each core, and with
`--spark`, the Python of an environment that has pyspark, on as many Spark threads. Each side has
its events in memory and has run once before. It exits with 1 unless Dask's loss is within 0.5% of
the local one and Dask is 5 times as fast as Spark.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from distributed import LocalCluster

from headrace.engine import Engine
from headrace.kernels.jit import cores
from headrace.settings.loading import as_environment, load_settings
from headrace.store.store import Store
from headrace.training.timeline import LocalTimeline
from headrace_batch.distributed.cluster import on_cluster
from headrace_cli.servers import LocalRedis

EVERYTHING, REPEATS = 2**62, 3
MOST_LOSS, LEAST_SPEEDUP = 1.005, 5


def headrace(settings, *arguments):
    """Runs a command, and gives its seconds and peak megabytes."""
    command, start = [sys.executable, "-m", "headrace_cli", *arguments], time.perf_counter()
    environment = os.environ | as_environment(settings)
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"headrace {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


@contextmanager
def dask(settings, workers):
    """Gives the cluster and settings that name it. Its workers divide this machine's cores."""
    threads = {"NUMBA_NUM_THREADS": str(max(cores() // workers, 1))}
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(
        n_workers=workers, threads_per_worker=1, memory_limit=None, env=threads, **loopback
    ) as cluster:
        yield cluster, settings.model_copy(update={"dask_address": cluster.scheduler_address})


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def compare_refits(store, settings, given):
    def run(label, settings):
        seconds, peak = headrace(settings, "refit")
        generation = store.generations.manifest().generations[0]
        scores = generation.gate.scores
        print(
            f"{label}: {seconds:.1f} s, peak {peak:,.0f} MB; NDCG@10 {scores.ndcg:.4f} on "
            f"{scores.events:,} events, excess loss {scores.excess_loss:.2%}",
            flush=True,
        )

    headrace(settings, "refit")  # So that both have a current generation to be judged against.
    run("local", settings)
    with dask(settings, given.workers) as (cluster, shared):
        run("Dask's coordinator", shared)
        peaks = (f"{peak_megabytes(worker.pid):,.0f}" for worker in cluster.workers.values())
        print(f"Dask's workers: peaks {', '.join(peaks)} MB")


def timed_als(replay):
    """The median seconds of a fit, making the matrix included, and the loss."""
    factoring, seconds = replay.als_trainer(), []
    for iterations in 1, *[replay.engine.settings.iterations] * REPEATS:
        start = time.perf_counter()
        factoring.load(len(replay))
        items = factoring.fit(iterations, None)
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:]), factoring.loss(items)


def spark_als(replay, python, blocks):
    """Spark's seconds, and its factors' loss under Headrace's objective."""
    factoring, settings = replay.als_trainer(), replay.engine.settings
    factoring.load(len(replay))
    entries = factoring.matrix.tocoo()
    # MLlib multiplies the ridge by a row's number of entries. This makes a mean row's ours.
    ridge = settings.regularization * np.sqrt(np.prod(entries.shape)) / entries.nnz
    job = {"rank": settings.factors, "alpha": settings.alpha, "regParam": ridge}
    job = {"als": job, "iterations": settings.iterations, "blocks": blocks, "cores": cores()}
    with TemporaryDirectory() as name:
        folder = Path(name)
        columns = {"user": entries.row, "item": entries.col, "rating": entries.data}
        pl.DataFrame(columns).write_parquet(folder / "entries.parquet")
        script = Path(__file__).with_name("dask_refit_spark.py")
        subprocess.run([python, script, folder, json.dumps(job)], check=True)
        sides = [np.zeros((rows, settings.factors), np.float32) for rows in entries.shape]
        for side, factors in zip(("users", "items"), sides, strict=True):
            found = pl.read_parquet(folder / side / "*.parquet")
            factors[found["id"]] = found["features"].list.to_array(settings.factors).to_numpy()
        factoring.users = sides[0]
        return float((folder / "seconds").read_text()), factoring.loss(sides[1])


def compare_als(store, settings, given):
    replay = LocalTimeline(Engine(settings), *store.histories.everything(EVERYTHING))
    seconds, local_loss = timed_als(replay)
    print(f"local: {seconds:.2f} s, loss {local_loss:,.0f}", flush=True)
    with dask(settings, given.workers) as (_, shared):
        ours, loss = on_cluster(timed_als, shared, EVERYTHING)
    print(f"Dask: {ours:.2f} s, loss {loss / local_loss - 1:+.4%} from the local", flush=True)
    met = loss <= MOST_LOSS * local_loss
    if given.spark:
        theirs, loss = spark_als(replay, given.spark, given.blocks)
        print(f"Spark: {theirs:.1f} s, loss {loss / local_loss - 1:+.2%} from the local")
        print(f"Dask is {theirs / ours:.1f} times as fast as Spark")
        met &= theirs >= LEAST_SPEEDUP * ours
    raise SystemExit(0 if met else 1)


def main():
    comparisons = {"refit": compare_refits, "als": compare_als}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("log")
    parser.add_argument("--workers", type=int, default=cores())
    parser.add_argument("--spark", metavar="PYTHON")
    parser.add_argument("--blocks", type=int, nargs="+", default=[2, 4, 10])
    given = parser.parse_args()
    with LocalRedis() as redis:
        settings = load_settings(None, {"redis_url": redis.url})
        headrace(settings, "import", given.log)
        with Store.open(settings) as store:
            comparisons[given.comparison](store, settings, given)


if __name__ == "__main__":
    main()
