"""Keeping two stores out of one consumer group, in which each would get half of the events.

A worker enrols in its Redis under the name that it has in the group. A member that stays unknown
to this Redis is therefore another store's.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

import structlog

from headrace.errors import HeadraceError, Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_stream.concurrency import first_of
from headrace_stream.kafka.connection import client_name
from headrace_stream.kafka.topics import Topics

log = structlog.get_logger()

_ENROL_SECONDS, _CHECK_SECONDS = 1, 10
GRACE_SECONDS = 10
"""After Redis is lost, a worker enrols again within this. A dead one leaves with its session."""


async def refuse_shared_group(store: Store, settings: Settings) -> None:
    workers, group, topic = store.workers, settings.kafka_group, settings.kafka_topic
    deadline = time.monotonic() + settings.kafka_session_timeout + GRACE_SECONDS

    def not_enrolled(names: list[str]) -> set[str]:
        readers = (name for name in names if name.partition("@")[2] == topic)
        return {name for name in readers if not workers.is_enrolled(name)}

    with closing(Topics(settings)) as topics:
        if unknown := await asyncio.to_thread(not_enrolled, await topics.members(group)):
            log.warning("The group has workers that this store does not know; waiting", group=group)
        while unknown:
            if time.monotonic() > deadline:
                raise HeadraceError(
                    f"workers of another store read the topic {topic} in the consumer group "
                    f"{group}, so each store would get only part of the events; give this one a "
                    "kafka_group of its own, or check redis_url and key_prefix"
                )
            await asyncio.sleep(0.5)
            unknown &= await asyncio.to_thread(not_enrolled, await topics.members(group))


async def enrol(store: Store, settings: Settings) -> None:
    """Returns once the worker may join the group."""
    await asyncio.to_thread(store.workers.enrol, client_name(settings))
    await refuse_shared_group(store, settings)


async def stay_enrolled(store: Store, settings: Settings) -> None:
    """Redis may lose the name, and two stores' workers may have joined at the same moment."""
    renew = partial(asyncio.to_thread, store.workers.enrol, client_name(settings))
    check = partial(refuse_shared_group, store, settings)
    await first_of(_every(_ENROL_SECONDS, renew), _every(_CHECK_SECONDS, check))


async def _every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        with suppress(Outage):
            await job()
