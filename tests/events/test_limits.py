"""Input past each limit is refused, in a process whose memory and processor time are capped."""

import gzip
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from headrace import Recommender, Settings
from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_ID_CHARACTERS, MAX_PRODUCTS, MAX_RECORD_BYTES
from headrace.events.formats.files import read_events
from headrace.events.formats.messages import Decoder

MORE_BYTES, MORE_SECONDS = 768 << 20, 20
CAUSES = {
    "size": "larger than 4 MiB",
    "JSON nesting": "nested too deeply",
    "msgpack nesting": "nested too deeply",
    "nesting in JSON text": "is not JSON",
    "msgpack length": "not a msgpack map",
    "digits": "not a JSON object",
    "id": "longer than 2048",
    "products": "more than 10,000 products",
    "products of a batch": "more than 10,000 products",
    "an id for every product": "longer than 2048",
    "Avro text length": "not Avro",
    "Avro list length": "not Avro",
    "Avro list of nulls": "not Avro",
    "Avro list of empty records": "100,000 empty values",
    "Avro nesting": "not Avro",
    "Avro decimal": "not a number",
    "gzipped lines": "over 500 times its size",
    "gzipped array": "over 500 times its size",
    "gzipped Parquet": "over 500 times its size",
    "Parquet rows": "claims 30,000,000 rows",
    "line": "larger than 4 MiB",
    "k": "between 1 and 10,000",
}


def order(products):
    properties = {"products": [{"sku": f"p{number}"} for number in range(products)]}
    return {"userId": "u", "event": "Order Completed", "properties": properties}


def record_refusals():
    from events.registries import Registry, avro, framed

    vast = avro("long", 2**40)
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9}
    empty = {"type": "record", "name": "Empty", "fields": [{"name": "a", "type": "null"}]}
    avro_cases = {
        "Avro text length": ("string", vast),
        "Avro list length": ({"type": "array", "items": "int"}, vast + b"\2"),
        "Avro list of nulls": ({"type": "array", "items": "null"}, vast + b"\0"),
        "Avro list of empty records": ({"type": "array", "items": empty}, avro("long", 10**7)),
        "Avro nesting": (["null", "R"], b"\2" * 1_000_000),
        "Avro decimal": (decimal, avro("bytes", b"\1" * 1_000_000)),
    }
    plain = {
        "size": b'{"user": "' + b"u" * MAX_RECORD_BYTES + b'"}',
        "JSON nesting": b'{"a":' * 800_000,
        "msgpack nesting": b"\x81\xa1a" * 1_000_000,
        "msgpack length": b"\x81\xa1a\xdd\xff\xff\xff\xff",
        "digits": b'{"user": ' + b"9" * 4_000_000 + b"}",
        "id": json.dumps({"user": "u" * 4_000_000, "item": "i"}).encode(),
    }
    vendors = {
        "nesting in JSON text": order(1) | {"properties": "[" * 1_000_000},
        "products": order(150_000),
        "an id for every product": order(MAX_PRODUCTS) | {"userId": "u" * 3_000_000},
        "products of a batch": {"batch": [order(MAX_PRODUCTS)] * 15},
    }
    with Registry() as registry:
        for number, (name, (kind, body)) in enumerate(avro_cases.items()):
            fields = [("user", "int"), ("item", "int"), ("value", kind)]
            fields = [{"name": field, "type": holds} for field, holds in fields]
            registry.add(number, {"type": "record", "name": "R", "fields": fields})
            plain[name] = framed(number, b"\2\2" + body)
        decoder = Decoder(Settings(schema_registry_url=registry.url))
        for name, payload in plain.items():
            yield name, decoder.decode([payload], [0])[1][0].reason
    for name, record in vendors.items():
        decoder = Decoder(Settings(preset="segment"))
        yield name, decoder.decode([json.dumps(record).encode()], [0])[1][0].reason


def file_refusals(folder):
    for name in ("gzipped lines", "gzipped array", "gzipped Parquet", "Parquet rows", "line"):
        try:
            yield name, read_events(folder / name, Settings()).refusals[0].reason
        except HeadraceError as error:
            yield name, str(error)


def refusals_under_caps(folder):
    recommender = Recommender()
    read_events(folder / "sound", Settings())  # Compiling and starting threads are not on trial.
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
    resource.setrlimit(resource.RLIMIT_DATA, (held + MORE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (spent + MORE_SECONDS,) * 2)
    found = dict([*record_refusals(), *file_refusals(folder)])
    try:
        recommender.recommend("u", 10**12)
    except HeadraceError as error:
        found["k"] = str(error)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_input_past_a_limit_is_refused_quickly_and_says_which(tmp_path):
    def four_gigabytes(start, filler):
        return gzip.compress(start) + gzip.compress(filler * ((16 << 20) // len(filler))) * 256

    (tmp_path / "gzipped lines").write_bytes(four_gigabytes(b"user,item\n", b"u,i\n"))
    (tmp_path / "gzipped array").write_bytes(four_gigabytes(b"[{}", b",{}"))
    (tmp_path / "gzipped Parquet").write_bytes(four_gigabytes(b"PAR1", b"\0"))
    (tmp_path / "line").write_bytes(b'{"user": "' + b"u" * (40 << 20))
    same = pl.LazyFrame().select(user=pl.repeat(1, 30_000_000, dtype=pl.Int8))
    same.with_columns(item="user").sink_parquet(tmp_path / "Parquet rows", row_group_size=10**7)
    pl.DataFrame({"user": [1], "item": [1], "ts": [1.7e9]}).write_parquet(tmp_path / "sound")

    command = [sys.executable, "-m", "events.test_limits", str(tmp_path)]
    env = os.environ | {"POLARS_MAX_THREADS": "2"}  # Each thread's stack counts against the cap.
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found.keys() == CAUSES.keys()
    assert {
        name: why for name, why in found.items() if CAUSES[name] not in why or len(why) > 500
    } == {}


def test_input_at_the_limits_is_read():
    record = order(MAX_PRODUCTS) | {"userId": "u" * MAX_ID_CHARACTERS}
    payload = json.dumps(record).encode()[:-1] + b', "deep": ' + b"[" * 100 + b"]" * 100 + b"}"
    decoder = Decoder(Settings(preset="segment"))
    events, refusals = decoder.decode([payload.ljust(MAX_RECORD_BYTES)], [0])
    assert (len(events), refusals) == (MAX_PRODUCTS, [])


if __name__ == "__main__":
    print(json.dumps(refusals_under_caps(Path(sys.argv[1]))))
