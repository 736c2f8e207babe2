import json

import numpy as np
import pytest

from headrace import Settings
from headrace.errors import HeadraceError
from headrace.events.formats.files import read_events
from headrace.events.formats.messages import Decoder
from headrace.events.memory import to_events

EVENT = {"user": "ann", "item": "tea", "timestamp": 1_700_000_000}
IGLU = "iglu:com.snowplowanalytics.snowplow.ecommerce/{}/jsonschema/1-0-0".format


def test_an_order_and_a_price_are_no_part_of_a_fingerprint():
    plain, full = to_events([EVENT, EVENT | {"order_id": 7, "price": 2}], Settings()).fingerprint
    assert plain == full


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_file_gives_them_by_their_usual_names(tmp_path, rows):
    path = tmp_path / "orders.csv"
    path.write_text("user,item,InvoiceNo,UnitPrice\n" + "ann,tea,007,2.5\nbo,tea,,free\n" * rows)
    events = read_events(path, Settings()).events.take(np.array([1, 0]))
    assert events.orders == {1: "007"}
    np.testing.assert_array_equal(events.price, [np.nan, 2.5])


def test_a_bad_price_refuses_its_event_only_if_a_setting_names_the_field():
    record = EVENT | {"price": {"amount": 3}, "order": [1]}
    events = to_events([record], Settings())
    assert (len(events), events.price, events.orders) == (1, None, {})
    assert to_events([record], Settings(price_field="price.amount")).price.tolist() == [3]
    with pytest.raises(HeadraceError, match="is not a number"):
        to_events([record], Settings(price_field="price"))


@pytest.mark.parametrize(
    ("preset", "record"),
    [
        (
            "segment",
            {"type": "track", "event": "Order Completed", "userId": "ann"}
            | {"properties": {"order_id": "o1", "products": [{"sku": "tea", "price": 2.5}]}},
        ),
        (
            "ga4",
            {"event_name": "purchase", "user_id": "ann", "ecommerce": {"transaction_id": "o1"}}
            | {"items": [{"item_id": "tea", "price": 2.5}]},
        ),
        (
            "snowplow",
            {"event": "transaction_item", "user_id": "ann"}
            | {"ti_orderid": "o1", "ti_sku": "tea", "ti_price": "2.5"},
        ),
        (
            "snowplow",
            {
                "event": "unstruct",
                "user_id": "ann",
                "unstruct_event": {
                    "data": {
                        "schema": IGLU("snowplow_ecommerce_action"),
                        "data": {"type": "transaction"},
                    }
                },
                "contexts": {
                    "data": [
                        {"schema": IGLU("product"), "data": {"id": "tea", "price": 2.5}},
                        {"schema": IGLU("transaction"), "data": {"transaction_id": "o1"}},
                    ]
                },
            },
        ),
    ],
)
def test_a_preset_fills_them(preset, record):
    events, _ = Decoder(Settings(preset=preset)).decode([json.dumps(record).encode()], [1])
    assert (events.orders, events.price.tolist()) == ({0: "o1"}, [2.5])
