"""`import`, the memory that it takes, and how soon commands start."""

from pydantic import SecretStr

from bench.harness import commands
from bench.harness.measure import require
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, SavedRedis
from bench.speed.workers import ready_worker
from headrace.settings.loading import load_settings
from headrace.store.redis.keys import KeyNames


def importing(stage, repeats):
    events, rates, sizes = len(stage.events), [], []
    for _ in range(repeats):
        with SavedRedis() as server, server.client() as client:
            before = client.info("memory")["used_memory"]
            settings = load_settings().model_copy(update={"redis_url": SecretStr(server.url)})
            rates.append(events / commands.run(settings, "import", stage.log).seconds)
            sizes.append((client.info("memory")["used_memory"] - before) / events)
            users, prefix = (
                stage.events["user"].unique(),
                KeyNames(settings.key_prefix).buckets[0].history,
            )
            require(client.exists(*(prefix + users)) == len(users), "import left out a user")
    yield Result("`import`", "events/s", rates, 300_000)
    yield Result("Redis memory for an event", "bytes", sizes, 40)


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
