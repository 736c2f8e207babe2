"""Every route, and the key that it needs."""

from headrace_stream.api import list_routes as lists
from headrace_stream.api import list_routes as ratings
from headrace_stream.api import record_routes as records
from headrace_stream.api.routing import Access, Route
from headrace_stream.api.schemas import Healthy
from headrace_stream.api.state import Service


async def alive(api: Service) -> Healthy:
    """Answers while the process does."""
    return Healthy()


async def ready(api: Service) -> Healthy:
    """Answers once the model is loaded: ok, or degraded while Redis is down or lost its data."""
    # Not a failure: a balancer would take every process away, and the degraded lists with them.
    return Healthy("degraded" if api.link.degraded else "ok")


ROUTES = [
    Route("GET", "/v1/users/{user}/recommendations", Access.READ, lists.recommendations),
    Route("GET", "/v1/items/{item}/similar", Access.READ, lists.similar),
    Route("GET", "/v1/trending", Access.READ, lists.trending),
    Route("POST", "/v1/recommendations", Access.READ, lists.for_visit),
    Route("POST", "/v1/rank", Access.READ, lists.rank),
    Route("POST", "/v1/batch", Access.READ, lists.batch),
    Route("POST", "/v1/predict", Access.READ, ratings.predict),
    Route("GET", "/v1/items/{item}", Access.READ, records.get_item),
    Route("PUT", "/v1/items/{item}", Access.WRITE, records.put_item),
    Route("DELETE", "/v1/items/{item}", Access.WRITE, records.delete_item),
    Route("POST", "/v1/items", Access.WRITE, records.post_items),
    Route("POST", "/v1/events", Access.WRITE, records.post_events),
    Route("POST", "/v1/aliases", Access.WRITE, records.link_alias),
    Route("GET", "/v1/users/{user}/history", Access.WRITE, records.history),
    Route("DELETE", "/v1/users/{user}", Access.WRITE, records.erase_user),
    Route("GET", "/v1/status", Access.WRITE, records.status),
    Route("GET", "/healthz", Access.OPEN, alive),
    Route("GET", "/readyz", Access.OPEN, ready),
]
