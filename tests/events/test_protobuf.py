"""Records are written by Confluent's own serializer."""

from decimal import Decimal
from urllib.parse import quote

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.common.protobuf import decimal_pb2, meta_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, struct_pb2, text_format, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.type import money_pb2

from events.registries import Registry
from events.vendors import START, summary
from headrace.events.formats.messages import Decoder
from headrace.events.formats.registry import protobuf
from headrace.settings.events import EventSettings

KINDS = """
name: "shop/kinds.proto" package: "shop" syntax: "proto3"
enum_type {
  name: "EventType"
  value { name: "EVENT_TYPE_UNSPECIFIED" number: 0 }
  value { name: "EVENT_TYPE_PURCHASE" number: 1 }
}
"""
SHOP = """
name: "shop/shop.proto" package: "shop" syntax: "proto3"
dependency: ["shop/kinds.proto", "google/protobuf/timestamp.proto",
             "google/protobuf/wrappers.proto", "google/protobuf/struct.proto",
             "google/type/money.proto", "confluent/meta.proto", "confluent/type/decimal.proto"]
message_type {
  name: "Product"
  field { name: "item" number: 1 type: TYPE_STRING }
  field { name: "stock" number: 2 type: TYPE_INT32 }
  field { name: "available" number: 3 type: TYPE_BOOL }
  field { name: "price" number: 4 type_name: ".google.type.Money" }
  field { name: "tags" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "weight" number: 6 type_name: ".google.protobuf.DoubleValue" }
  field { name: "parts" number: 7 type_name: ".shop.Product" label: LABEL_REPEATED }
  field { name: "more" number: 8 type_name: ".google.protobuf.Struct" }
}
message_type {
  name: "Log"
  nested_type {
    name: "Event"
    field { name: "user_id" number: 1 type: TYPE_INT64 }
    field { name: "item_id" number: 2 type: TYPE_STRING }
    field { name: "timestamp" number: 3 type_name: ".google.protobuf.Timestamp" }
    field { name: "event_type" number: 4 type_name: ".shop.EventType" }
  }
}
message_type {
  name: "Offer"
  field {
    name: "cost" number: 1 type_name: ".confluent.type.Decimal"
    options { [confluent.field_meta] { doc: "Without tax" } }
  }
}
"""
POOL = DescriptorPool()
GOOGLE = descriptor_pb2, struct_pb2, timestamp_pb2, wrappers_pb2, money_pb2
for module in *GOOGLE, meta_pb2, decimal_pb2:
    POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
for file in KINDS, SHOP:
    POOL.Add(text_format.Parse(file, FileDescriptorProto()))
Product = GetMessageClass(POOL.FindMessageTypeByName("shop.Product"))
Offer = GetMessageClass(POOL.FindMessageTypeByName("shop.Offer"))
Event = GetMessageClass(POOL.FindMessageTypeByName("shop.Log.Event"))
CLICK = {
    "user_id": 2**62 + 1,
    "item_id": "tea",
    "timestamp": {"seconds": START, "nanos": 10**9 // 4},
}
READ = (str(2**62 + 1), "tea", "click", START + 0.25, None)


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def decoder(registry):
    return Decoder(EventSettings(schema_registry_url=registry.url))


@pytest.fixture
def write(registry):
    """Serializes a message, and has the registry serve what the serializer registered."""
    client = SchemaRegistryClient.new_client({"url": "mock://"})

    def write(message):
        context = SerializationContext("shop", MessageField.VALUE)
        record = ProtobufSerializer(type(message), client)(message, context)
        for subject in client.get_subjects():
            found = client.get_latest_version(subject)
            version = f"/subjects/{quote(subject, safe='')}/versions/{found.version}"
            for path in f"/schemas/ids/{found.schema_id}", version:
                registry.answers[path] = found.schema.to_dict()
        return record

    return write


def decode(decoder, *records):
    events, refusals = decoder.decode(records, [0] * len(records))
    return summary(events), [refusal.reason for refusal in refusals]


def test_a_nested_message_with_imports_is_an_event(decoder, write):
    records = write(Event(**CLICK)), write(Event(**CLICK, event_type="EVENT_TYPE_PURCHASE"))
    assert decode(decoder, *records) == ([READ, (*READ[:2], "purchase", *READ[3:])], [])


def test_a_user_that_was_not_set_is_not_user_0(decoder, write):
    events, [reason] = decode(decoder, write(Event(item_id="tea")))
    assert not events and "user" in reason


def test_a_catalogue_keeps_the_zeros_that_protobuf_does_not_write(decoder, write):
    price = {"units": 19, "nanos": 990_000_000}
    product = Product(item="tea", price=price, tags=["green"], weight={"value": 0.5})
    expected = {"item": "tea", "stock": 0, "available": False, "price": Decimal("19.99")}
    assert decoder.parse([write(product)]) == ([expected | {"tags": ["green"], "weight": 0.5}], {})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "indexes of a message"),
        (b"\1", "indexes of a message"),
        (b"\2\x08", "no message at [4]"),
        (b"\0\x0a\x7f", "not Protobuf of schema"),
        (b"\0\x0a\1\xff", "not Protobuf of schema"),
    ],
)
def test_a_bad_record_is_refused_alone(decoder, write, body, cause):
    good = write(Event(**CLICK))
    events, [reason] = decode(decoder, good, good[:5] + body, good)
    assert events == [READ] * 2 and cause in reason


def test_a_message_nested_without_end_is_refused(decoder, write):
    product = inner = Product()
    for _ in range(500):
        inner = inner.parts.add()
    assert "not Protobuf" in decode(decoder, write(product))[1][0]


def test_confluents_decimal_is_read_as_a_number(decoder, write):
    offer = Offer(cost={"value": (-1999).to_bytes(2, signed=True), "precision": 4, "scale": 2})
    assert decoder.parse([write(offer)])[0][0]["cost"] == Decimal("-19.99")


def test_a_struct_is_read_as_json(decoder, write):
    more = {"size": {"cm": 4.0}, "colours": ["red", None], "sale": False}
    assert decoder.parse([write(Product(more=more))])[0][0]["more"] == more


def test_a_record_that_could_fill_memory_with_empty_messages_is_refused(
    decoder, write, monkeypatch
):
    monkeypatch.setattr(protobuf, "_MOST_MEMORY", 8 * 8 * 100)
    assert (
        "8 fields it may have 100 bytes" in decode(decoder, write(Product(parts=[{}] * 51)))[1][0]
    )
