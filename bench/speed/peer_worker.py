"""The worker that a careful engineer would write on `implicit`.

It does less than Headrace's: it learns nothing between fits, cannot list an item newer than its
fit, and stores a redelivered event twice.
"""

import time
from collections import defaultdict
from functools import partial
from itertools import product

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from bench.harness.measure import alternate
from bench.speed.stage import DEFAULTS, numbered, ones_at
from headrace.kernels.jit import cores

LIST_PREFIX = "list:"


class Click(msgspec.Struct, gc=False):
    user: str
    item: str


class Entry(msgspec.Struct, gc=False):
    item: str
    score: float


def implicit_als(factors, iterations):
    """With the objective of Headrace's defaults, for a matrix of ones."""
    with threadpool_limits(1, "blas"):
        return AlternatingLeastSquares(
            factors,
            DEFAULTS.regularization,
            alpha=1 + DEFAULTS.alpha,
            iterations=iterations,
            num_threads=cores(),
            random_state=0,
        )


def use_best_threads(model, timed_job):
    """Tries each mix of implicit's threads and BLAS's. Keeps the first, and gives the second.

    `timed_job` takes the number of BLAS threads, and gives the time of the same work every call.
    """

    def timed(mix):
        model.num_threads = mix[0]
        return timed_job(mix[1])

    mixes = list(product({1, cores()}, repeat=2))
    times = alternate(2, *(partial(timed, mix) for mix in mixes))
    _, (model.num_threads, blas_threads) = min(zip(map(min, times), mixes, strict=True))
    return blas_threads


class PeerWorker:
    """A history is a string of four-byte item numbers, so that reading it needs no parsing."""

    def __init__(self, client, old):
        self.client = client
        (users, user), (self.names, item) = numbered(old["user"]), numbered(old["item"])
        self.codes = {name: row.to_bytes(4, "little") for row, name in enumerate(self.names)}
        self.name_of = np.array(self.names, object)
        matrix = ones_at(user, item)
        self.model = implicit_als(DEFAULTS.factors, DEFAULTS.iterations)
        with threadpool_limits(1, "blas"):
            self.model.fit(matrix, show_progress=False)
        histories = np.split(matrix.indices, matrix.indptr[1:-1])
        client.mset({f"history:{u}": h.tobytes() for u, h in zip(users, histories, strict=True)})

    def step(self, clicks):
        added, codes = defaultdict(bytes), self.codes
        for click in clicks:
            if click.item not in codes:
                codes[click.item] = len(codes).to_bytes(4, "little")
            added[click.user] += codes[click.item]
        keys = ["history:" + user for user in added]
        pipeline = self.client.pipeline(transaction=False)
        for key, items in zip(keys, added.values(), strict=True):
            pipeline.append(key, items)
        histories = pipeline.mget(keys).execute()[-1]

        items = np.frombuffer(b"".join(histories), np.int32)
        starts = np.cumsum([0, *map(len, histories)]) // 4
        fitted = items < len(self.names)
        starts = np.concatenate([[0], np.cumsum(fitted)])[starts]
        parts = np.ones(starts[-1], np.float32), items[fitted], starts
        matrix = csr_matrix(parts, (len(keys), len(self.names)))
        rows, scores = self.model.recommend(
            np.arange(len(keys)), matrix, DEFAULTS.list_size, recalculate_user=True
        )

        lists = zip(added, self.name_of[rows].tolist(), scores.tolist(), strict=True)
        encode = msgspec.json.encode
        self.client.mset(
            {LIST_PREFIX + user: encode({"items": list(map(Entry, *own))}) for user, *own in lists}
        )

    async def consume(self, bootstrap, topic, total, fill_topic):
        """Gives the seconds in which it clears the backlog that `fill_topic` makes."""
        decode = msgspec.json.Decoder(Click).decode
        options = {"group_id": topic, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 100}
        async with AIOKafkaConsumer(topic, bootstrap_servers=bootstrap, **options) as consumer:
            await consumer.position(TopicPartition(topic, 0))
            fill_topic()
            start = time.perf_counter()
            while total:
                found = await consumer.getmany(timeout_ms=100, max_records=DEFAULTS.batch_size)
                if clicks := [decode(record.value) for part in found.values() for record in part]:
                    self.step(clicks)
                    total -= len(clicks)
            return time.perf_counter() - start
