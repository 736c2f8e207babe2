"""Leaving a master that the Sentinels have replaced, even though it still answers."""

# redis-py has no types for its Sentinel pool.
# mypy: allow-untyped-calls

import threading
from contextlib import suppress
from functools import partial
from typing import Any

from redis import RedisError
from redis.sentinel import SentinelConnectionPool

_FOLLOW_SECONDS = 1


def follow_master(pool: SentinelConnectionPool, closed: threading.Event) -> None:
    """redis-py asks only when it connects, and believes the first Sentinel that answers.

    That one may be cut off along with the old master, so the best informed is put first.
    """
    sentinels = list(pool.sentinel_manager.sentinels)
    newest = partial(_config_epoch, pool.service_name)
    while not closed.wait(_FOLLOW_SECONDS):
        pool.sentinel_manager.sentinels = sorted(sentinels, key=newest, reverse=True)
        with suppress(RedisError):
            pool.get_master_address()  # If it has changed, the pool drops its connections.
    for sentinel in sentinels:
        sentinel.close()


def _config_epoch(service: str, sentinel: Any) -> int:
    """It rises with each failover."""
    try:
        return int(sentinel.sentinel_masters()[service]["config-epoch"])
    except (RedisError, KeyError):
        return -1
