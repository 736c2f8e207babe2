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


def test_optional_fields_but_the_order_are_no_part_of_a_fingerprint():
    more = {"price": 2, "currency": "EUR", "storefront": "de", "progress": 0.5}
    plain, full = to_events([EVENT, EVENT | more], Settings()).fingerprint
    assert plain == full


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_file_gives_them_by_their_usual_names(tmp_path, rows):
    path = tmp_path / "orders.csv"
    path.write_text("user,item,InvoiceNo,UnitPrice\n" + "ann,tea,007,2.5\nbo,tea,,free\n" * rows)
    events = read_events(path, Settings()).events.take(np.array([1, 0]))
    assert events.orders == {1: "007"}
    np.testing.assert_array_equal(events.price, [np.nan, 2.5])


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_file_gives_progress_currency_and_storefront_and_bad_ones_are_left_out(tmp_path, rows):
    path, lines = tmp_path / "plays.csv", f"ann,tea,25%, eur,7\nbo,tea,95,euro,{'x' * 65}\n"
    path.write_text("user,item,Progress,Currency Code,storefront\n" + lines * rows)
    events = read_events(path, Settings()).events.take(np.array([1, 0]))
    assert (events.currencies, events.storefronts) == ({1: "EUR"}, {1: "7"})
    np.testing.assert_array_equal(events.progress, [np.nan, 0.25])


@pytest.mark.parametrize(
    ("field", "cell", "error"),
    [("progress", 95, "from 0 to 1"), ("currency", "€", "4217"), ("storefront", "x" * 65, "64")],
)
def test_a_named_field_with_a_bad_cell_says_what_is_wanted(field, cell, error):
    with pytest.raises(HeadraceError, match=error):
        to_events([EVENT | {field: cell}], Settings(**{f"{field}_field": field}))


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
            | {
                "properties": {
                    "order_id": "o1",
                    "currency": "eur",
                    "products": [{"sku": "tea", "price": 2.5}],
                }
            },
        ),
        (
            "ga4",
            {"event_name": "purchase", "user_id": "ann", "ecommerce": {"transaction_id": "o1"}}
            | {"event_params": [{"key": "currency", "value": {"string_value": "EUR"}}]}
            | {"items": [{"item_id": "tea", "price": 2.5}]},
        ),
        (
            "snowplow",
            {"event": "transaction_item", "user_id": "ann"}
            | {"ti_orderid": "o1", "ti_sku": "tea", "ti_price": "2.5", "ti_currency": "EUR"},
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
                        {
                            "schema": IGLU("transaction"),
                            "data": {"transaction_id": "o1", "currency": "EUR"},
                        },
                    ]
                },
            },
        ),
    ],
)
def test_a_preset_fills_them(preset, record):
    events, _ = Decoder(Settings(preset=preset)).decode([json.dumps(record).encode()], [1])
    assert (events.orders, events.price.tolist()) == ({0: "o1"}, [2.5])
    assert events.currencies == {0: "EUR"}
