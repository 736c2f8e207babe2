"""The ways in: archives, workbooks, Avro, folders, files with no header, and lists of events."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import resource
import sys
import tarfile
import tempfile
from datetime import datetime
from zipfile import ZIP_DEFLATED, ZipFile

import fastavro
import openpyxl
import polars as pl
import pytest

from events.vendors import summary
from headrace.errors import HeadraceError
from headrace.events.formats import files
from headrace.events.formats.files import read_events
from headrace.events.formats.sources import zstd
from headrace.settings.events import EventSettings

DAY = 1_709_251_200
CSV = f"user,item,timestamp,event\n007,saw,{DAY},view\n8,41,{DAY + 60},purchase\n".encode()
FRAME = pl.read_csv(CSV, schema_overrides={"user": pl.String})
RIGHT = [("007", "saw", "view", DAY, None), ("8", "41", "purchase", DAY + 60, None)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_events(tmp_path / "log", EventSettings(**options))

    return read


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def avro_file():
    time = {"type": "long", "logicalType": "timestamp-millis"}
    fields = [{"name": n, "type": time if n == "timestamp" else "string"} for n in FRAME.columns]
    rows = FRAME.with_columns(pl.col("timestamp") * 1000).to_dicts()
    schema = {"type": "record", "name": "Event", "fields": fields}
    return saved(lambda file: fastavro.writer(file, schema, rows, codec="deflate"))


SHEET = [
    ["Sales in March"],
    [],
    FRAME.columns,
    ["007", "saw", datetime(2024, 3, 1), "view"],
    [8, 41.0, datetime(2024, 3, 1, 0, 1), "purchase"],
]
FORMS = {
    "zip from a Mac": zipped({"logs/a.csv": CSV, "__MACOSX/logs/._a.csv": b"\0"}),
    "zipped Parquet": zipped({"a.parquet": saved(FRAME.write_parquet)}),
    "zstd in two frames": zstd.compress(CSV[:30]) + zstd.compress(CSV[30:]),
    "xlsx": workbook(SHEET),
    "Avro": avro_file(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_packed_or_binary_file_gives_its_events_and_is_refused_if_cut_short(read, form):
    assert summary(read(FORMS[form]).events) == RIGHT
    with pytest.raises(HeadraceError, match="cut short"):
        read(FORMS[form][:-20])


OTHERS = {
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "compressed twice": gzip.compress(gzip.compress(CSV)),
    "tar": gzip.compress(tarfile.TarInfo("log.csv").tobuf() + CSV),
    "Arrow": saved(FRAME.write_ipc),
    "SQLite": b"SQLite format 3\0",
    "SQL dump": b"--\n-- PostgreSQL database dump\n--\n",
    "pickle": pickle.dumps(RIGHT),
    "xls": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "HTML": b"<!DOCTYPE html>\n<p>user,item</p>",
    "XML": b'<?xml version="1.0"?>\n<events/>',
    "zip archive of 2 files": zipped({"a.csv": CSV, "b.csv": CSV}),
    "several sheets": workbook(SHEET, SHEET),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_format_is_refused_by_its_name(read, name):
    with pytest.raises(HeadraceError, match=f"log (is|has) .*{name}"):
        read(OTHERS[name])


@pytest.mark.parametrize("pack", [zstd.compress, lambda content: zipped({"a.csv": content})])
def test_a_file_that_unpacks_to_far_more_than_a_log_would_is_refused(read, pack):
    with pytest.raises(HeadraceError, match="over 500 times its size"):
        read(pack(b"user,item\nu," + b"i" * (16 << 20)))


@pytest.mark.parametrize("path", ["", "*/*.parquet", "**/part-*"])
def test_parts_are_one_log_with_the_columns_that_their_folders_name(tmp_path, path):
    for (kind,), part in FRAME.group_by("event"):
        (folder := tmp_path / f"event={kind}").mkdir()
        part.drop("event").write_parquet(folder / "part-0.parquet")
        (folder / ".part-0.parquet.crc").write_bytes(b"crc\0")
    (tmp_path / "_SUCCESS").write_text("done")
    assert summary(read_events(tmp_path / path, EventSettings()).in_time_order()) == RIGHT
    with pytest.raises(HeadraceError, match="No such file"):
        read_events(tmp_path / "*.csv", EventSettings())


@pytest.mark.parametrize("separator", [",", "\t", "::"])
def test_a_missing_header_is_named_and_columns_then_reads_every_row(read, separator):
    content = CSV.decode().partition("\n")[2].replace(",", separator)
    for options in {}, {"user_field": "007", "item_field": "saw"}:
        with pytest.raises(HeadraceError, match=r"no header.* 4 columns.*--columns"):
            read(content, **options)
    with pytest.raises(HeadraceError, match="has 4 columns, and --columns names 3"):
        read(content, columns="user,item,timestamp")
    assert summary(read(content, columns="user,item,timestamp,event").events) == RIGHT


def test_a_first_row_of_words_may_be_no_header_either(read):
    with pytest.raises(HeadraceError, match=r"no header.*--columns"):
        read("ann,saw\nbo,axe\n")
    assert read("ann,x,y,saw\nbo,x,y,axe\n", columns="user,,,item").events.users == ["ann", "bo"]


def test_a_header_is_never_read_as_an_event(read):
    assert summary(read(CSV, columns="user,item,timestamp,event").events) == RIGHT
    with pytest.raises(HeadraceError, match="leave out --columns"):
        read(CSV, columns="item,user,timestamp,event")


def test_quotes_count_only_around_a_whole_cell(read):
    events = read('user,item\nu,"Big" saw\nu,"12\\" pan, red"\nu,"a ""b"""\n').events
    assert [item for _, item, *_ in summary(events)] == ['"Big" saw', '12" pan, red', 'a "b"']


@pytest.mark.parametrize("write", ["write_ndjson", "write_json", "write_parquet"])
def test_each_entry_of_a_list_is_an_event_with_its_records_fields(read, write):
    steps = [
        {"sku": "saw", "ts": DAY, "type": "clicks"},
        {"sku": "axe", "ts": DAY + 9, "type": "buy"},
    ]
    frame = pl.DataFrame([{"id": "r", "visit": 5, "steps": steps}, {"visit": 6, "steps": []}])
    file = read(saved(getattr(frame, write)), user_field="visit", item_field="steps.sku")
    assert summary(file.events) == [
        ("5", "saw", "clicks", DAY, None),
        ("5", "axe", "buy", DAY + 9, None),
    ]
    assert not file.refused


def test_a_list_of_bare_ids_gives_an_event_for_each(read):
    file = read(json.dumps({"user": "u", "ts": DAY, "skus": ["saw", 41]}), item_field="skus")
    assert [item for _, item, *_ in summary(file.events)] == ["saw", "41"]


def test_a_vast_header_over_short_rows_is_refused_before_they_are_filled_up(read):
    with pytest.raises(HeadraceError, match="50,002 columns, and rows with far fewer cells"):
        read("user,item" + "," * 50_000 + "\nu,i" * 1000)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("step", ["copying a pipe", "reading", "sorting"])
def test_a_temporary_folder_with_no_room_is_named_as_the_cause(tmp_path, monkeypatch, step):
    content = CSV + b"".join(b"u%d,saw,%d,view\n" % (n, DAY + n) for n in range(150_000))
    (path := tmp_path / "log.csv").write_bytes(content)
    monkeypatch.setattr(files, "BATCH_EVENTS", 10_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    file = read_events(path, EventSettings()) if step == "sorting" else None
    given = "-" if step == "copying a pipe" else path
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(HeadraceError) as raised:
            list((file or read_events(given, EventSettings())).timeline())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    raised.match(f"^cannot write a temporary file in {tempfile.gettempdir()}: .*set TMPDIR")
