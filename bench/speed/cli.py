"""`import`, `refit` and `evaluate` beside the last release's, and how soon commands start."""

from functools import partial

from bench.harness import commands, release
from bench.harness.measure import require
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, SavedRedis
from bench.speed.workers import ready_worker
from headrace.settings import Settings
from headrace.store.redis.keys import KeyNames


def importing(stage, repeats):
    events, sizes = len(stage.events), []
    keys = KeyNames(DEFAULTS.key_prefix).buckets[0].history + stage.events["user"].unique()

    def rate(code):
        with SavedRedis() as server, server.client() as client:
            before = client.info("memory")["used_memory"]
            cost = commands.run(Settings(redis_url=server.url), "import", stage.log, code=code)
            require(client.exists(*keys) == len(keys), "import left out a user")
            if not code:
                sizes.append((client.info("memory")["used_memory"] - before) / events)
        return events / cost.seconds

    yield _in_turn(stage, repeats, "`import`", "events/s", rate, 1.4)
    yield Result("Redis memory for an event", "bytes", sizes, 40)


def refitting(stage, repeats):
    def seconds(code):
        with SavedRedis() as server:
            run = partial(commands.run, Settings(redis_url=server.url), code=code)
            run("import", stage.log)
            return run("refit").seconds

    yield _in_turn(stage, repeats, "`refit`", "s", seconds, 2)


def evaluating(stage, repeats):
    def seconds(code):
        return commands.run(DEFAULTS, "evaluate", stage.log, code=code).seconds

    yield _in_turn(stage, repeats, "`evaluate`", "s", seconds, 2)


def _in_turn(stage, repeats, label, unit, measure, target):
    """`measure` takes the folders of a version's packages, or none for this version."""
    if not stage.has_release:
        return Result(label, unit, [measure(()) for _ in range(repeats)])
    ours, theirs = zip(
        *((measure(()), measure(release.folders())) for _ in range(repeats)), strict=True
    )
    return Result(label, unit, list(ours), target, release.NAME, list(theirs))


def starting(stage, repeats):
    def worker_start():
        with ready_worker(stage) as (_, seconds):
            return seconds

    for label, start, target in (
        ("`headrace --help`", lambda: commands.run(DEFAULTS, "--help").seconds, 0.3),
        ("A worker's start", worker_start, 3),
    ):
        start()  # Kernels and bytecode are cached after this.
        yield Result(label, "s", [start() for _ in range(repeats)], target)
