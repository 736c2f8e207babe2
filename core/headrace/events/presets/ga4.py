"""The rows of Google Analytics 4's BigQuery export, nested or with `items` unnested."""

from headrace.events.presets.base import Preset, Record, many

_NOT_SET = "(not set)"


def _products(row: Record) -> list[Record]:
    items = many(row.get("items"), "items") or [row]
    return [
        {name: cell for name, cell in item.items() if not (type(cell) is str and cell == _NOT_SET)}
        for item in items
    ]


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
    },
    columns=["event_name", "items"],
    type_of=lambda row: row.get("event_name"),
    products=_products,
)
