"""Segment's and RudderStack's ecommerce spec: calls, batches of calls, and warehouse tables."""

from headrace.events.presets.base import Preset, Record, as_object, as_objects, first_field


def _actions(record: Record) -> list[Record]:
    return as_objects(record.get("batch"), "batch") or [record]


def _products(call: Record) -> list[Record]:
    if properties := as_object(call.get("properties"), "properties"):
        # The `id` of an order's own properties is no product's.
        is_order = "order" in str(call.get("event")).lower()
        own = {**properties, "id": None} if is_order else properties
        return as_objects(properties.get("products"), "products") or [own]
    # In a warehouse's table, `id` is the message's.
    return as_objects(call.get("products"), "products") or [{**call, "id": None}]


SEGMENT = Preset(
    vendor="Segment",
    signature_fields=[
        {"messageId", "anonymousId"},
        {"type", "properties", "userId"},
        {"type", "properties", "anonymousId"},
        {"anonymous_id", "received_at"},
        {"batch", "sentAt"},
    ],
    types={
        "productviewed": "view",
        "productclicked": "click",
        "productadded": "cart",
        "productaddedtowishlist": "cart",
        "wishlistproductaddedtocart": "cart",
        "ordercompleted": "purchase",
        "productremoved": "remove_from_cart",
        "productremovedfromwishlist": "remove_from_cart",
        "orderrefunded": "refund",
        "ordercancelled": "refund",
        "productreviewed": "rating",
        # The first version of the spec put the verb first.
        "viewedproduct": "view",
        "clickedproduct": "click",
        "addedproduct": "cart",
        "completedorder": "purchase",
        "removedproduct": "remove_from_cart",
        "refundedorder": "refund",
        "cancelledorder": "refund",
    },
    fields={
        "user": ["userId", "user_id", "anonymousId", "anonymous_id"],
        "alias": ["previousId", "previous_id", "anonymousId", "anonymous_id"],
        "item": ["product_id", "productId", "id", "sku"],
        "timestamp": ["timestamp", "originalTimestamp", "original_timestamp", "receivedAt"],
        "value": ["quantity"],
        "rating": ["rating"],
        "id": ["messageId", "id"],
        "list": ["list_id"],
        "order": ["order_id", "orderId"],
        "price": ["price"],
        "currency": ["currency"],
    },
    columns=["type", "event", "properties", "products", "batch"],
    type_of=lambda call: first_field(call, ["event", "type"]),
    products=_products,
    actions=_actions,
    order_of=lambda call: as_object(call.get("properties"), "properties") or call,
)
