import json
import struct

import fastavro
import pytest
from fastavro.read import HEADER_SCHEMA

from events.registries import CLICK, avro
from headrace.errors import HeadraceError
from headrace.events.formats.avro import AvroReader
from headrace.events.formats.readers import file_records
from headrace.settings.events import EventSettings


def records_in(path):
    return [record for _, record in file_records(path, EventSettings(), lambda names: 0)]


def test_a_file_is_read_as_a_topic_is(tmp_path):
    uuid, user = {"type": "string", "logicalType": "uuid"}, "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    fields = [{"name": name, "type": uuid, "default": None} for name in ("user", "session")]
    meta = {"avro.schema": json.dumps(CLICK | {"fields": fields}).encode()}
    header = avro(HEADER_SCHEMA, {"magic": b"Obj\1", "meta": meta, "sync": bytes(16)})
    block = avro("long", 1) + avro("bytes", avro("string", user) + avro("string", "")) + bytes(16)
    (path := tmp_path / "clicks").write_bytes(header + block)
    assert records_in(path) == [{"user": user, "session": ""}]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_block_is_read_and_a_file_that_is_cut_short_is_refused(tmp_path, codec):
    clicks = [{"user_id": "ann", "item_id": item, "ts": 0} for item in range(500)]
    with (path := tmp_path / "clicks").open("wb") as out:
        fastavro.writer(out, CLICK, clicks, codec, sync_interval=1000)
    assert [record["item_id"] for record in records_in(path)] == list(range(500))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(HeadraceError, match="clicks"):
        records_in(path)


def test_every_type_is_read_as_fastavro_wrote_it():
    kinds = {
        "flag": ("boolean", True),
        "longs": ({"type": "array", "items": "long"}, [0, -1, 64, -8193, 2**63 - 1, -(2**63)]),
        "float": ("float", 0.5),
        "floats": ({"type": "array", "items": "float"}, [0.25, -2.0]),
        "doubles": ({"type": "array", "items": "double"}, [0.1, 1e300]),
        "map": ({"type": "map", "values": ["double", "null"]}, {"é": 0.1, "": None}),
        "enum": ({"type": "enum", "name": "Size", "symbols": ["s", "m"]}, "m"),
        "fixed": ({"type": "fixed", "name": "Pair", "size": 2}, b"ab"),
        "bytes": ("bytes", b"\xff" * 200),
        "next": (["null", "Click"], None),
    }
    schema = CLICK | {"fields": [{"name": name, "type": kinds[name][0]} for name in kinds]}
    inner = {name: kinds[name][1] for name in kinds}
    outer = inner | {"next": inner}
    assert AvroReader(schema).record(avro(schema, outer)) == outer


@pytest.mark.parametrize("items", ["double", {"type": "double"}])
def test_an_array_may_come_in_blocks_that_give_their_size(items):
    sized = avro("long", -2) + avro("bytes", struct.pack("<2d", 1, 2))
    body = sized + avro("long", 1) + avro("double", 3) + b"\0"
    assert AvroReader({"type": "array", "items": items}).record(body) == [1, 2, 3]
