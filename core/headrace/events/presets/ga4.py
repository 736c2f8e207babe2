"""The rows of Google Analytics 4's BigQuery export, nested or with `items` unnested."""

from headrace.events.presets.base import Preset, as_object, as_objects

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
    },
    columns=["event_name", "items", "ecommerce"],
    type_of=lambda row: row.get("event_name"),
    products=lambda row: as_objects(row.get("items"), "items") or [row],
    order_of=lambda row: as_object(row.get("ecommerce"), "ecommerce") or row,
)
