"""How the process and its store are."""

from http import HTTPStatus

import msgspec

from headrace.answers import Healthy
from headrace.client.requests import Record
from headrace.errors import Outage
from headrace.reports.diagnosis import Diagnosis, diagnose, without_redis
from headrace.store.redis.faults import RedisFault, cause_of
from headrace_stream.api.errors import ApiError
from headrace_stream.api.state import Service


class Readiness(Healthy):
    reason: str | msgspec.UnsetType = msgspec.UNSET
    """Why it is degraded."""


async def status(api: Service) -> Record:
    """What `headrace status --json` prints."""
    if not api.status:
        raise ApiError("this server was started without a status", "path", HTTPStatus.NOT_FOUND)
    kafka = await api.kafka()
    found: Record = msgspec.to_builtins(await api.in_thread(api.status, api.store, kafka))
    return found


async def get_overview(api: Service) -> Diagnosis:
    """Redis, lag, the model, the refit, events and lists, each with its next step."""
    try:
        kafka, damage = await api.kafka(), await api.in_thread(api.damage.look)
        return await api.in_thread(diagnose, api.store, kafka, damage)
    except (Outage, RedisFault) as error:
        return without_redis(cause_of(error))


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
