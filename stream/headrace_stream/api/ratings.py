"""The handler that predicts ratings. Its docstring is its route's summary."""

from http import HTTPStatus

from headrace.model.histories import visit
from headrace.predictions import Prediction, Predictions, predicted
from headrace_stream.api.messages import ToRate
from headrace_stream.api.refusals import passing_on
from headrace_stream.api.service import Service

_NO_ITEM = ""


async def predict(api: Service, body: ToRate, trusted: bool) -> Predictions:
    """The rating that a user would give each item. A 409 means that no refit has had ratings."""
    live, snapshot = api.link.live, api.link.read([body.user])
    histories = snapshot.histories if snapshot else visit((), 0)

    def as_known(item: str) -> str:
        """The read key learns nothing of a hidden item."""
        listing = None if trusted else live.catalog.get(item)
        return _NO_ITEM if listing and listing.hidden else item

    with passing_on("", HTTPStatus.CONFLICT):
        ratings = predicted(live.engine, histories, list(map(as_known, body.items)))
    entries = list(map(Prediction, body.items, ratings))
    return Predictions(entries, live.generation, degraded=api.link.degraded)
