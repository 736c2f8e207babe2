"""The table of paths and keys. A handler's docstring is its summary in the OpenAPI document."""

from headrace_stream.api.auth import Access
from headrace_stream.api.endpoint import Endpoint
from headrace_stream.api.routes import health, items, lists, outcomes, placements, previews, users

ENDPOINTS = [
    Endpoint("GET", "/v1/users/{user}/recommendations", Access.READ, lists.recommendations),
    Endpoint("GET", "/v1/items/{item}/similar", Access.READ, lists.similar),
    Endpoint("GET", "/v1/trending", Access.READ, lists.trending),
    Endpoint("GET", "/v1/recommendations", Access.READ, lists.for_anyone),
    Endpoint("POST", "/v1/recommendations", Access.READ, lists.for_visit),
    Endpoint("POST", "/v1/rank", Access.READ, lists.rank),
    Endpoint("POST", "/v1/batch", Access.READ, lists.batch),
    Endpoint("POST", "/v1/page", Access.READ, lists.page),
    Endpoint("POST", "/v1/predict", Access.READ, lists.predict),
    Endpoint("GET", "/v1/items", Access.READ, items.find_items),
    Endpoint("GET", "/v1/items/{item}", Access.READ, items.get_item),
    Endpoint("PUT", "/v1/items/{item}", Access.WRITE, items.put_item),
    Endpoint("PATCH", "/v1/items/{item}", Access.WRITE, items.patch_item),
    Endpoint("DELETE", "/v1/items/{item}", Access.WRITE, items.delete_item),
    Endpoint("POST", "/v1/items", Access.WRITE, items.post_items),
    Endpoint("PATCH", "/v1/items", Access.WRITE, items.patch_items),
    Endpoint("GET", "/v1/placements", Access.WRITE, placements.get_placements),
    Endpoint("GET", "/v1/placements/{name}", Access.WRITE, placements.get_placement),
    Endpoint("PUT", "/v1/placements/{name}", Access.WRITE, placements.put_placement),
    Endpoint("DELETE", "/v1/placements/{name}", Access.WRITE, placements.delete_placement),
    Endpoint("POST", "/v1/placements/{name}/end", Access.WRITE, placements.end_experiment),
    Endpoint("POST", "/v1/placements/{name}/preview", Access.WRITE, previews.preview),
    Endpoint("GET", "/v1/columns/{name}", Access.WRITE, previews.column_values),
    Endpoint("POST", "/v1/events", Access.WRITE, users.post_events),
    Endpoint("POST", "/v1/aliases", Access.WRITE, users.link_alias),
    Endpoint("GET", "/v1/users", Access.WRITE, users.active_users),
    Endpoint("GET", "/v1/users/{user}/history", Access.WRITE, users.history),
    Endpoint("GET", "/v1/users/{user}/export", Access.WRITE, users.export_user),
    Endpoint("DELETE", "/v1/users/{user}", Access.WRITE, users.erase_user),
    Endpoint("POST", "/v1/users/{user}/lift", Access.WRITE, users.lift),
    Endpoint("GET", "/v1/outcomes", Access.WRITE, outcomes.outcomes),
    Endpoint("GET", "/v1/status", Access.WRITE, health.status),
    Endpoint("GET", "/v1/overview", Access.WRITE, health.get_overview),
    Endpoint("GET", "/healthz", Access.OPEN, health.alive),
    Endpoint("GET", "/readyz", Access.OPEN, health.ready),
]
