"""A load generator that leaves the cores to the worker: its requests are encoded beforehand."""

import socket
import struct
from zlib import crc32

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from bench.speed.stage import DEFAULTS

PARTITIONS = DEFAULTS.kafka_partitions


def json_lines(frame):
    return frame.write_ndjson().encode().splitlines()


def encode(users, records):
    """The partitions' part of a Produce request, with each record keyed by its user."""
    batches = {}
    for key, record in zip(map(str.encode, users), records, strict=True):
        batches.setdefault(crc32(key) % PARTITIONS, []).append((key, record))
    parts = [struct.pack(">i", len(batches))]
    for partition, pairs in batches.items():
        builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**30)
        for offset, (key, record) in enumerate(pairs):
            builder.append(offset, None, key, record, [])
        batch = builder.build()
        parts += struct.pack(">ii", partition, len(batch)), batch
    return b"".join(parts)


class Producer(socket.socket):
    """Speaks version 3 of Produce to a single broker."""

    def __init__(self, bootstrap, topic, acknowledged):
        super().__init__()
        host, port = bootstrap.split(":")
        self.connect((host, int(port)))
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._acknowledged, name = acknowledged, topic.encode()
        header = struct.pack(">hhih", 0, 3, 0, -1)
        self._head = header + struct.pack(">hhiih", -1, acknowledged, 30_000, 1, len(name)) + name

    def produce(self, request):
        self.sendall(struct.pack(">i", len(self._head) + len(request)) + self._head + request)
        if self._acknowledged:
            self.recv(int.from_bytes(self.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL)
