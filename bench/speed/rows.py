"""The speed of the worker, the API, ALS and the commands, beside their peers.

Every figure also goes to results.json, where it joins those of earlier runs of the same kind.
"""

import argparse
import json
import platform
import tempfile
from contextlib import suppress
from dataclasses import asdict
from fnmatch import filter as matching
from functools import partial
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

from bench.harness.logs import add_log
from bench.harness.measure import timed
from bench.speed import als, api, cli, fold_in, latency, workers
from bench.speed.results import Result, show
from bench.speed.stage import Stage
from headrace.kernels.jit import cores

ROWS = {
    "worker": workers.from_memory,
    "kafka": workers.from_kafka,
    **{
        f"als-{data}-{factors}": partial(als.compare, data, factors)
        for data in ("log", "dense")
        for factors in (32, 64, 128)
    },
    "fold-in": fold_in.compare,
    "latency": latency.steady,
    "refit-latency": latency.during_refit,
    "latency-2k": partial(latency.steady, rate=2000),
    "latency-10k": partial(latency.steady, rate=10_000),
    "refit-latency-10k": partial(latency.during_refit, rate=10_000),
    "api": api.compare,
    "import": cli.importing,
    "refit": cli.refitting,
    "evaluate": cli.evaluating,
    "start": cli.starting,
}


def add_options(parser):
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        type=chosen,
        metavar="ROW[:REPEATS]",
        help=f"names or patterns: {', '.join(ROWS)}",
    )
    add_log(parser, "--log", default="1000000")
    add(
        "--no-peers",
        dest="peers",
        action="store_false",
        help="leaves out `implicit` and the release",
    )
    add("--no-release", dest="release", action="store_false", help="leaves out that peer alone")
    add("--repeats", type=int, default=5)
    add("--out", type=Path, default=Path("bench/results"), help="where results.json goes")
    add("--dense-events", type=int, default=20_000_000, help="the size of the als-dense matrix")
    add("--latency-seconds", type=float, default=5, help="the length of one latency run")
    add("--api-seconds", type=float, default=2.5, help="the length of one load on an API")
    add("--fewest-steps", type=int, default=1, choices=[1, 2, 3], help="peers' CG steps to try")


def chosen(text):
    """The rows that match, each with its repeats or None."""
    pattern, _, repeats = text.partition(":")
    if not matching(ROWS, pattern) or (repeats and not (repeats.isdecimal() and int(repeats))):
        raise argparse.ArgumentTypeError(
            f"{text} is no ROW[:REPEATS]; the rows are {', '.join(ROWS)}"
        )
    return dict.fromkeys(matching(ROWS, pattern), int(repeats) if repeats else None)


def describe(stage):
    processor = platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    events, pools = stage.events, threadpool_info()
    blas = {
        f"{pool['internal_api']} {pool.get('architecture')}"
        for pool in pools
        if pool["user_api"] == "blas"
    }
    return {
        "data": f"{stage.log.name}: {len(events):,} events, {events['user'].n_unique():,} users, "
        f"{events['item'].n_unique():,} items",
        "dense rows": f"{stage.options.dense_events:,} generated events",
        "machine": f"{cores()} cores of {processor}",
        "BLAS": ", ".join(sorted(blas)),
        "peers": ", ".join(f"{name} {version(name)}" for name in ("implicit", "irspack")),
    }


def run(given):
    plan = {name: count for some in given.rows or [chosen("*")] for name, count in some.items()}
    saved = given.out / "results.json"
    given.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Stage(given.log, Path(folder), given) as stage:
        setting, rows = describe(stage), {}
        with suppress(FileNotFoundError):
            earlier = json.loads(saved.read_text())
            rows = earlier["rows"] if earlier["setting"] == setting else {}
        for name, repeats in plan.items():
            results, seconds = timed(list, ROWS[name](stage, repeats or given.repeats))
            rows[name] = list(map(asdict, results))
            saved.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1))
            print(f"{name} took {seconds:.0f} s", flush=True)
    print("\n" + "; ".join(f"{name}: {text}" for name, text in setting.items()))
    show([Result(**result) for name in plan for result in rows[name]])
