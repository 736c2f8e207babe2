"""How the process and its store are."""

from http import HTTPStatus

import msgspec

from headrace.answers import Healthy
from headrace.client.requests import Record
from headrace.errors import HeadraceError, Outage
from headrace.reports.findings import redis_finding
from headrace.store.redis.faults import RedisFault, cause_of
from headrace_stream.api.errors import ApiError
from headrace_stream.api.state import Service
from headrace_stream.kafka.backlog import Backlog
from headrace_stream.kafka.errors import KafkaOutage
from headrace_stream.monitoring.overview import Overview, overview


class Readiness(Healthy):
    reason: str | msgspec.UnsetType = msgspec.UNSET
    """Why it is degraded."""


async def status(api: Service) -> Record:
    """What `headrace status --json` prints."""
    if not api.status:
        raise ApiError("this server was started without a status", "path", HTTPStatus.NOT_FOUND)
    found: Record = msgspec.to_builtins(await api.in_thread(api.status, api.store))
    return found


async def get_overview(api: Service) -> Overview:
    """Events, lag, dead letters, cold start, coverage, the model and Redis, each with advice."""
    try:
        backlog, store_lost = await _backlog(api), api.breaker.live.store_lost
        return await api.in_thread(overview, api.store, api.settings, backlog, store_lost)
    except (Outage, RedisFault) as error:
        return Overview([redis_finding(cause_of(error), reads_work=False)])


async def _backlog(api: Service) -> Backlog | HeadraceError | None:
    try:
        settings = await api.in_thread(api.journal.settings)
        return await api.backlog.look(api.store, settings) if settings.has_kafka else None
    except HeadraceError as error:
        if isinstance(error, Outage) and not isinstance(error, KafkaOutage):
            raise
        return error


async def alive(api: Service) -> Healthy:
    """Answers while the process does."""
    return Healthy()


async def ready(api: Service) -> Readiness:
    """Answers once the model is loaded: ok, or degraded with what is wrong with Redis."""
    # Not a failure: a balancer would take every process away, and the degraded lists with them.
    if trouble := api.breaker.trouble:
        return Readiness("degraded", str(trouble))
    if api.breaker.live.store_lost:
        return Readiness("degraded", "Redis has lost its data; restore the newest backup")
    return Readiness()
