"""Runs the chosen rows, and writes results.json, results.md and results.svg."""

import argparse
import json
import platform
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from fnmatch import filter as matching
from functools import partial
from importlib.metadata import version
from pathlib import Path

import structlog
from threadpoolctl import threadpool_info

from bench.speed import als, api, commands, fold_in, latency, workers
from bench.speed.chart import draw
from bench.speed.results import Result, markdown
from bench.speed.stage import Stage
from headrace.kernels.jit import cores
from headrace_cli.demo.shop import simulate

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
    "latency-10k": partial(latency.steady, rate=10_000),
    "refit-latency-10k": partial(latency.during_refit, rate=10_000),
    "api": api.compare,
    "import": commands.importing,
    "start": commands.starting,
}


def parse():
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW[:REPEATS]", help=f"names or patterns: {', '.join(ROWS)}")
    add("--log", type=Path, help="any log that import reads; by default a generated shop")
    add("--repeats", type=int, default=5)
    add("--out", type=Path, default=Path("bench/results"), help="rows add to earlier runs' there")
    add("--events", type=int, default=1_000_000, help="the size of the generated shop")
    add("--dense-events", type=int, default=20_000_000, help="the size of the als-dense matrix")
    add("--latency-seconds", type=float, default=5, help="the length of one latency run")
    add("--api-seconds", type=float, default=2.5, help="the length of one load on an API")
    add("--fewest-steps", type=int, default=1, choices=[1, 2, 3], help="peers' CG steps to try")
    options = parser.parse_args()
    options.plan = {}
    for row in options.rows or ["*"]:
        pattern, _, repeats = row.partition(":")
        repeats = repeats or str(options.repeats)
        if not matching(ROWS, pattern) or not repeats.isdecimal() or int(repeats) < 1:
            parser.error(f"{row} is no ROW[:REPEATS]; the rows are {', '.join(ROWS)}")
        options.plan |= dict.fromkeys(matching(ROWS, pattern), int(repeats))
    return options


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


def write(out, setting, rows):
    results = [Result(**result) for name in ROWS for result in rows.get(name, [])]
    heading = "; ".join(f"{name}: {text}" for name, text in setting.items())
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps({"setting": setting, "rows": rows}, indent=1))
    (out / "results.md").write_text(f"{heading}\n\n{markdown(results)}")
    draw(results, f"{setting['data']}; {setting['machine']}", out / "results.svg")


def main():
    options = parse()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    with tempfile.TemporaryDirectory() as directory:
        log = options.log.resolve() if options.log else Path(directory, "generated-shop.csv")
        if not options.log:
            simulate(options.events, options.events // 10, options.events // 50).write_csv(log)
        with Stage(log, Path(directory), options) as stage:
            setting, rows = describe(stage), {}
            with suppress(FileNotFoundError):
                earlier = json.loads((options.out / "results.json").read_text())
                rows = earlier["rows"] if earlier["setting"] == setting else {}
            for name, repeats in options.plan.items():
                start = time.perf_counter()
                rows[name] = [asdict(result) for result in ROWS[name](stage, repeats)]
                write(options.out, setting, rows)
                print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)
    print(f"\n{(options.out / 'results.md').read_text()}\nThe chart is {options.out}/results.svg")
