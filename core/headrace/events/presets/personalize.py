"""Amazon Personalize's PutEvents requests, and the rows of its item interactions."""

from headrace.events.presets.base import Preset, Record, as_object, as_objects, first_field
from headrace.settings.event_types import CLICK


def _actions(request: Record) -> list[Record]:
    shared = {name: request.get(name) for name in ("userId", "sessionId")}
    events = as_objects(request.get("eventList"), "eventList")
    return [{**shared, **event} for event in events] or [request]


def _products(event: Record) -> list[Record]:
    """The item and the value may stand in `properties`."""
    given = {name: cell for name, cell in event.items() if cell is not None}
    return [{**as_object(event.get("properties"), "properties"), **given}]


def _type_of(event: Record) -> object:
    """A row of interactions need have no type."""
    return first_field(event, ["eventType", "EVENT_TYPE"]) or (
        CLICK if "ITEM_ID" in event else None
    )


PERSONALIZE = Preset(
    vendor="Amazon Personalize",
    signature_fields=[{"eventList"}],
    types={
        "view": "view",
        "watch": "view",
        "click": "click",
        "cart": "cart",
        "addtocart": "cart",
        "purchase": "purchase",
        "dislike": "dislike",
    },
    fields={
        "user": ["userId", "USER_ID", "sessionId"],
        "alias": ["sessionId"],
        "item": ["itemId", "ITEM_ID"],
        "timestamp": ["sentAt", "TIMESTAMP"],
        "value": ["eventValue", "EVENT_VALUE"],
        "id": ["eventId"],
        "list": ["recommendationId", "RECOMMENDATION_ID"],
    },
    columns=["eventList", "eventType", "EVENT_TYPE", "properties"],
    type_of=_type_of,
    products=_products,
    actions=_actions,
    # Personalize allows any text as a type, and treats every type as a positive interaction.
    other_type=CLICK,
    request_columns={"sentAt", "eventList"},
)
