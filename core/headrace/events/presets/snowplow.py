"""Snowplow's enriched events: as TSV, and as the JSON of its SDKs and loaders."""

import re

from headrace.events.cells.values import Invalid
from headrace.events.presets.base import Preset, Record, as_object, as_objects, first_field
from headrace.settings.events import EventSettings

_TSV_CELLS = 131
_TSV_START = re.compile(rb"[^\t]*\t[a-z]*\t[^\t]*\t\d{4}-\d\d-\d\d[ T]")
_TSV_PLACES = {
    "collector_tstamp": 3,
    "event": 5,
    "event_id": 6,
    "user_id": 12,
    "domain_userid": 15,
    "network_userid": 17,
    "contexts": 52,
    "se_category": 53,
    "se_action": 54,
    "se_label": 55,
    "se_property": 56,
    "se_value": 57,
    "unstruct_event": 58,
    "ti_orderid": 67,
    "ti_sku": 68,
    "ti_price": 71,
    "ti_quantity": 72,
    "ti_currency": 112,
    "page_url": 29,
    "page_urlpath": 35,
    "derived_tstamp": 124,
    "event_name": 126,
}
_ECOMMERCE = "com.snowplowanalytics.snowplow.ecommerce"
_ACTION, _PRODUCT = f"{_ECOMMERCE}/snowplow_ecommerce_action", f"{_ECOMMERCE}/product"
_FLAT_NAMES = str.maketrans("./", "__")
_ORDERS = f"{_ECOMMERCE}/transaction", f"{_ECOMMERCE}/refund"
_FLAT_ENTITIES = {
    schema: f"contexts_{schema.translate(_FLAT_NAMES)}_1" for schema in (_PRODUCT, *_ORDERS)
}


def is_tsv(line: bytes) -> bool:
    return not line.startswith(b"{") and line.count(b"\t") >= _TSV_CELLS - 1


def is_tsv_file(top: str, settings: EventSettings) -> bool:
    """A warehouse's table is as wide, but has a header and more columns."""
    lines = top.encode(errors="surrogateescape").split(b"\n", 50)[:50]
    if _TSV_START.match(lines[0]) and is_tsv(lines[0]):
        return True
    has_header = any(b"unstruct_event_" in line.lower() for line in lines)
    return settings.preset == "snowplow" and any(map(is_tsv, lines)) and not has_header


def is_tsv_header(line: bytes) -> bool:
    return line[:50].replace(b'"', b"").lower().startswith(b"app_id\tplatform\t")


def parse_tsv(line: bytes) -> Record:
    """The pipeline removes tabs from cells and never quotes them, but a spreadsheet does."""
    cells = line.decode(errors="surrogateescape").split("\t", _TSV_CELLS)
    if len(cells) > _TSV_CELLS and cells[-1].strip():
        raise Invalid(f"the line has more than Snowplow's {_TSV_CELLS} cells")
    return {
        name: cell[1:-1].replace('""', '"') if cell[0] == cell[-1] == '"' else cell
        for name, at in _TSV_PLACES.items()
        if (cell := cells[at])
    }


def _own_data(event: Record) -> tuple[bool, Record]:
    """Whether a self-describing event is an ecommerce action, and its data."""
    if inner := as_object(
        as_object(event.get("unstruct_event"), "unstruct_event").get("data"), "its data"
    ):
        return _describes(inner, _ACTION), as_object(inner.get("data"), "its data")
    for name in event:
        if str(name).startswith("unstruct_event_") and (data := as_object(event[name], name)):
            return _ACTION.translate(_FLAT_NAMES) in name, data
    return False, {}


def _describes(entity: Record, schema: str) -> bool:
    return str(entity.get("schema")).startswith(f"iglu:{schema}/")


def _type_of(event: Record) -> object:
    kind = first_field(event, ["event"])
    if kind == "struct":
        return first_field(event, ["se_action", "event"])
    if kind == "transaction":  # The older tracking sends each item after it, as its own event.
        return "transaction (total)"
    is_action, data = _own_data(event) if kind in ("unstruct", None) else (False, {})
    name = data.get("type") if is_action else first_field(event, ["event_name", "event"])
    if name != _ACTION.partition("/")[2]:
        return name
    if joined := first_field(event, ["type"]):
        return joined
    raise Invalid(
        f"the row lacks its {name}'s data; in Redshift or Postgres, join the tables of the action "
        "and the product on root_id, and export their `type` and `id` too"
    )


def _products(event: Record) -> list[Record]:
    if event.get("event") == "transaction_item":
        return [event]
    # Redshift keeps entities in tables of their own, and a join brings their fields into the row.
    joined = {} if event.get("event") == "struct" else event
    return _entities(event, _PRODUCT) or [_own_data(event)[1] or joined]


def _order_of(event: Record) -> Record:
    return next((each for schema in _ORDERS for each in _entities(event, schema)), event)


def _entities(event: Record, schema: str) -> list[Record]:
    entities = as_objects(as_object(event.get("contexts"), "contexts").get("data"), "contexts")
    kind = schema.rpartition("/")[2]
    found = [as_object(each.get("data"), kind) for each in entities if _describes(each, schema)]
    for name in event:
        if str(name).startswith(_FLAT_ENTITIES[schema]):
            found += as_objects(event[name], name)
    return found


SNOWPLOW = Preset(
    vendor="Snowplow",
    signature_fields=[{"collector_tstamp"}],
    types={
        "productview": "view",
        "listclick": "click",
        "addtocart": "cart",
        "transaction": "purchase",
        "transactionitem": "purchase",
        "removefromcart": "remove_from_cart",
        "refund": "refund",
    },
    fields={
        "user": ["user_id", "domain_userid", "network_userid"],
        "alias": ["domain_userid", "network_userid"],
        "item": ["id", "sku", "ti_sku"],
        "timestamp": ["derived_tstamp", "collector_tstamp"],
        "value": ["quantity", "ti_quantity"],
        "id": ["event_id"],
        "order": ["transaction_id", "ti_orderid"],
        "price": ["price", "ti_price"],
        "currency": ["currency", "ti_currency"],
    },
    columns=[
        *("event", "event_name", "se_action", "type", "contexts"),
        *("unstruct_event", "unstruct_event_"),
        *(name + end for name in _FLAT_ENTITIES.values() for end in ("_", "")),
    ],
    type_of=_type_of,
    products=_products,
    order_of=_order_of,
)
