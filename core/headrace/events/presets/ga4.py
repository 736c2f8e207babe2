"""The rows of Google Analytics 4's BigQuery export, nested or with `items` unnested."""

from contextlib import suppress

from headrace.events.cells.values import Invalid
from headrace.events.presets.base import Preset, Record, as_object, as_objects


def _order_of(row: Record) -> Record:
    """The currency is one of the event's parameters, unless a query has made it a column."""
    currency = row.get("currency")
    with suppress(Invalid):
        for parameter in as_objects(row.get("event_params"), "event_params"):
            if parameter.get("key") == "currency":
                currency = as_object(parameter.get("value"), "currency").get("string_value")
    return {**(as_object(row.get("ecommerce"), "ecommerce") or row), "currency": currency}


GA4 = Preset(
    vendor="GA4",
    signature_fields=[{"user_pseudo_id", "event_name"}],
    types={
        "viewitem": "view",
        "selectitem": "click",
        "addtocart": "cart",
        "addtowishlist": "cart",
        "purchase": "purchase",
        "removefromcart": "remove_from_cart",
        "refund": "refund",
    },
    fields={
        "user": ["user_id", "user_pseudo_id"],
        "alias": ["user_pseudo_id"],
        "item": ["item_id"],
        "timestamp": ["event_timestamp"],
        "value": ["quantity"],
        "list": ["item_list_id"],
        "order": ["transaction_id"],
        "price": ["price"],
        "currency": ["currency"],
    },
    columns=["event_name", "items", "ecommerce", "event_params"],
    type_of=lambda row: row.get("event_name"),
    products=lambda row: as_objects(row.get("items"), "items") or [row],
    order_of=_order_of,
)
