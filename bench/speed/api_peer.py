"""An API on `implicit`, with Headrace's web stack and number of processes.

It does less than Headrace's: no checks, filters, cursors, list ids or learning between fits.
Under /each a request gets its own Redis read and `recommend`; under /gathered it shares them
with those that came with it, as in Headrace.
"""

import json
import sys
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs

import msgspec
import numpy as np
import redis
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from bench.speed.peer_worker import Entry
from headrace_stream.api.recommend import MicroBatcher
from headrace_stream.api.server import bound, one_for_each_process, web_stack


class PeerApp:
    def __init__(self, directory, redis_url):
        threadpool_limits(1, "blas")
        self.model = AlternatingLeastSquares.load(directory / "peer.npz")
        self.model.num_threads = 1  # The processes already fill the cores.
        self.names = np.array(json.loads((directory / "peer.json").read_text()), object)
        self.client, self.gatherer = redis.Redis.from_url(redis_url), MicroBatcher(self.lists)

    def lists(self, asks):
        histories = self.client.mget(["history:" + user for user, _ in asks])
        items = np.frombuffer(bytearray().join(histories), np.int32)
        starts = np.cumsum([0, *map(len, histories)]) // 4
        shape = len(asks), len(self.names)
        matrix = csr_matrix((np.ones(len(items), np.float32), items, starts), shape)
        users = np.arange(len(asks)) if len(asks) > 1 else 0
        found = self.model.recommend(users, matrix, asks[0][1], recalculate_user=True)
        rows, scores = map(np.atleast_2d, found)
        lists = zip(self.names[rows].tolist(), scores.tolist(), strict=True)
        return [{"items": list(map(Entry, *own)), "source": "personal"} for own in lists]

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for _ in range(2):
                await send({"type": (await receive())["type"] + ".complete"})
            return
        _, way, user = scope["path"].split("/", 2)
        ask = user, int(parse_qs(scope["query_string"])[b"k"][0])
        answer = await self.gatherer.submit(ask) if way == "gathered" else self.lists([ask])[0]
        body = msgspec.json.encode(answer)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    directory, redis_url, port, processes = sys.argv[1:]
    stack = web_stack(partial(PeerApp, Path(directory), redis_url), int(processes))
    with bound("127.0.0.1", int(port)) as reserved:
        Multiprocess(stack, [one_for_each_process(reserved)]).run()
