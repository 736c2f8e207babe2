"""One shop visit in each vendor's format, written for these tests from the vendors' specs.

A visitor opens a page, views a product, logs in as ann and buys it twice over (in two sizes) with
another. Last comes a view that lacks its product.
"""

import json

START = 1_704_110_400
EXPECTED = [
    ("visitor", "007", "view", START + 1, None),
    ("ann", "007", "purchase", START + 2, 1),
    ("ann", "mug", "purchase", START + 2, 3),
    ("ann", "007", "purchase", START + 2, 1),
]
ORDER = [("007", 1), ("mug", 3), ("007", 1)]


def segment(second, event=None, user=None, **properties):
    return {
        "type": "track" if event else "page",
        "event": event,
        "messageId": f"message-{second}",
        "anonymousId": "visitor",
        "userId": user,
        "timestamp": f"2024-01-01T12:00:0{second}.000Z",
        "receivedAt": "2024-01-01T12:05:00.000Z",
        "context": {"library": {"name": "analytics.js"}},
        "properties": properties or {"path": "/"},
    }


SEGMENT = [
    segment(0),
    segment(1, "Product Viewed", product_id="007", sku="G-32", price=4.5),
    segment(
        2, "Order Completed", "ann", products=[{"product_id": i, "quantity": n} for i, n in ORDER]
    ),
    segment(3, "Product Viewed", "ann", name="Tea"),
]


def ga4(second, name, user=None, items=()):
    return {
        "event_date": "20240101",
        "event_timestamp": str((START + second) * 10**6),  # BigQuery's JSON quotes an INT64.
        "event_name": name,
        "event_params": [{"key": "ga_session_id", "value": {"int_value": "5"}}],
        "user_id": user,
        "user_pseudo_id": "visitor",
        "items": [
            {
                "item_id": item,
                "item_name": "Tea",
                "quantity": n and str(n),
                "item_list_id": "(not set)",
            }
            for item, n in items
        ],
    }


GA4 = [
    ga4(0, "click"),  # GA4's own `click` is a link that leaves the site.
    ga4(1, "view_item", items=[("007", None)]),
    ga4(2, "purchase", "ann", ORDER),
    ga4(3, "view_item", "ann", [("(not set)", None)]),
]

ECOMMERCE = "iglu:com.snowplowanalytics.snowplow.ecommerce"
FLAT = "com_snowplowanalytics_snowplow_ecommerce"
VISIT = [
    (0, None, None, []),
    (1, "product_view", None, [("007", None)]),
    (2, "transaction", "ann", ORDER),
    (3, "product_view", "ann", []),
]


def snowplow_tsv(second, action, user, items, more=None):
    def described(name, data):
        schema = f"iglu:com.snowplowanalytics.snowplow/{name}/jsonschema/1-0-0"
        return json.dumps({"schema": schema, "data": data})

    page = {
        "schema": "iglu:com.snowplowanalytics.snowplow/web_page/jsonschema/1-0-0",
        "data": {"id": "p"},
    }
    products = [
        {"schema": f"{ECOMMERCE}/product/jsonschema/1-0-0", "data": {"id": item, "quantity": n}}
        for item, n in items
    ]
    own = {
        "schema": f"{ECOMMERCE}/snowplow_ecommerce_action/jsonschema/1-0-2",
        "data": {"type": action},
    }
    cells = {
        1: "web",
        3: "2024-01-01 12:05:00.000",
        5: "unstruct" if action else "page_view",
        6: f"event-{second}",
        12: user,
        15: "visitor",
        17: "network",
        30: 'A 12" pan',
        52: described("contexts", [page, *products]),
        58: action and described("unstruct_event", own),
        124: f"2024-01-01 12:00:0{second}.000",
        126: "snowplow_ecommerce_action" if action else "page_view",
    } | (more or {})
    return "\t".join(cells.get(at) or "" for at in range(131))


def snowplow(second, action, user, items):
    return {
        "collector_tstamp": "2024-01-01T12:05:00.000Z",
        "derived_tstamp": f"2024-01-01T12:00:0{second}.000Z",
        "event": "unstruct" if action else "page_view",
        "event_id": f"event-{second}",
        "event_name": "snowplow_ecommerce_action" if action else "page_view",
        "user_id": user,
        "domain_userid": "visitor",
        f"unstruct_event_{FLAT}_snowplow_ecommerce_action_1": action and {"type": action},
        f"contexts_{FLAT}_product_1": [{"id": item, "quantity": n} for item, n in items],
    }


SNOWPLOW = [snowplow(*step) for step in VISIT]
SNOWPLOW_TSV = [snowplow_tsv(*step) for step in VISIT]


def put_events(user, *events):
    return {"trackingId": "t", "userId": user, "sessionId": "visitor", "eventList": list(events)}


PERSONALIZE = [
    put_events(None, {"eventType": "search", "sentAt": START}),
    put_events(None, {"eventType": "View", "sentAt": START + 1, "itemId": "007"}),
    put_events(
        "ann",
        *(
            {
                "eventType": "Purchase",
                "eventId": f"event-{line}",
                "sentAt": START + 2,
                "properties": json.dumps({"itemId": i, "eventValue": n}),
            }
            for line, (i, n) in enumerate(ORDER)
        ),
    ),
    put_events("ann", {"eventType": "View", "sentAt": START + 3}),
]

RECORDS = {"segment": SEGMENT, "ga4": GA4, "snowplow": SNOWPLOW, "personalize": PERSONALIZE}


def summary(events):
    return [
        (
            events.users[user],
            events.names[item],
            events.names[kind],
            time / 1e6,
            None if value != value else value,
        )
        for user, item, kind, time, value in zip(
            *(
                column.tolist()
                for column in (events.user, events.item, events.kind, events.time, events.value)
            ),
            strict=True,
        )
    ]
