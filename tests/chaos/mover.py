"""Migrates slots between the masters of a local cluster, as `redis-cli --cluster reshard` does."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from redis import Connection
from redis.crc import key_slot

from headrace_cli.servers.process import HOST


class Mover:
    def __init__(self, cluster):
        self._connections = {
            node: Connection(HOST, node.port, protocol=2) for node in cluster.nodes
        }
        self._ids = {node: self._call(node, "CLUSTER", "MYID") for node in cluster.nodes}
        self.keys_moved = 0

    def owner(self, key):
        slot = key_slot(key.encode() if isinstance(key, str) else key)
        ranges = self._call(next(iter(self._ids)), "CLUSTER", "SLOTS")
        port = next(master[1] for first, last, master, *_ in ranges if first <= slot <= last)
        return slot, next(node for node in self._ids if node.port == port)

    @contextmanager
    def moving(self, key):
        """The slot of `key` is on its way inside the block, which may move some keys early."""
        slot, source = self.owner(key)
        target = random.choice([node for node in self._ids if node is not source])

        def move(count):
            if keys := self._call(source, "CLUSTER", "GETKEYSINSLOT", slot, count):
                self._call(source, "MIGRATE", HOST, target.port, "", 0, 60_000, "KEYS", *keys)
                self.keys_moved += len(keys)
            return keys

        self._call(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        self._call(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[target])
        try:
            yield move
        finally:
            while move(100):
                pass
            for node in dict.fromkeys([target, source, *self._ids]):
                self._call(node, "CLUSTER", "SETSLOT", slot, "NODE", self._ids[target])
            self._agree()

    def move(self, key):
        with self.moving(key):
            pass

    @contextmanager
    def in_background(self, pause=0.02):
        """Moves the slot of one key after another, resting halfway through each."""
        done = threading.Event()

        def keep_moving():
            while not done.wait(pause):
                keys = [self._call(node, "RANDOMKEY") for node in self._ids]
                if keys := list(filter(None, keys)):
                    with self.moving(random.choice(keys)) as move:
                        move(random.randint(1, 4))
                        time.sleep(pause / 5)

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(keep_moving)
            try:
                yield
            finally:
                done.set()
                running.result()

    def close(self):
        for connection in self._connections.values():
            connection.disconnect()

    def _agree(self):
        """A node that has not heard of the last move could win the next slot back, keys unseen."""
        while True:
            lines = (self._call(node, "CLUSTER", "NODES").splitlines() for node in self._ids)
            views = [{line.split()[0]: line.split()[6] for line in view} for view in lines]
            if views.count(views[0]) == len(views) == len(set(views[0].values())):
                return
            time.sleep(0.005)

    def _call(self, node, *command):
        self._connections[node].send_command(*command)
        return self._connections[node].read_response()
