import gzip
import json

import polars as pl
import pytest

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.catalog import BadField, to_listing
from headrace.events.formats.catalog_files import read_listings
from headrace.settings import Settings

ROWS = [
    {"movieId": "007", "Title": "A, | B", "genres": "x|y", "tags": "p|q", "expires": "2030-01-01"},
    {"movieId": "7", "Title": "Ç", "genres": None, "tags": "01", "expires": None},
]
LISTINGS = [
    Listing("007", "A, | B", ("x", "y"), {"tags": ("p", "q")}, expires=1_893_456_000),
    Listing("7", "Ç", attributes={"tags": "01"}),
]
FRAME = pl.DataFrame(ROWS)


def read(tmp_path, content, **options):
    (tmp_path / "items").write_bytes(content.encode() if isinstance(content, str) else content)
    file = read_listings(tmp_path / "items", Settings(), **options)
    refusals = {refusal.position: refusal.reason for refusal in file.refusals}
    return [edit.onto(None) for edit in file.edits], refusals


@pytest.mark.parametrize(
    "content",
    [
        FRAME.write_csv(),
        gzip.compress(FRAME.write_csv().encode(), mtime=0),
        ("Our items\n\n" + FRAME.write_csv(separator=";", line_terminator="\r\n")).encode("utf-16"),
        FRAME.write_ndjson(),
        json.dumps(ROWS, indent=1),
    ],
    ids=["csv", "gzip", "spreadsheet", "lines", "array"],
)
def test_every_form_gives_the_same_listings(tmp_path, content):
    assert read(tmp_path, content) == (LISTINGS, {})


def test_parquet_keeps_its_types(tmp_path):
    columns = {"sku": [7], "categories": [["x"]], "price": [9.5], "hidden": [True]}
    pl.DataFrame(columns).write_parquet(tmp_path / "table")
    wanted = Listing("7", "", ("x",), {"price": 9.5}, hidden=True)
    assert read(tmp_path, (tmp_path / "table").read_bytes()) == ([wanted], {})


def test_bad_rows_are_named_by_line_and_cost_only_themselves(tmp_path):
    rows = 'item,title,hidden,expires\na,"two\nlines",,\n,T,,\nb,T,maybe,\n'
    rows += "c,T,,20300101\nd,1,2,3,4\ne,,,\nf,Cut sho"
    listings, refusals = read(tmp_path, rows)
    assert [listing.item for listing in listings] == ["a", "e"]
    causes = {4: "no item", 5: "hidden 'maybe'", 6: "write it as 2027-03-01", 7: "5 of 4 cells"}
    causes[9] = "2 of 4 cells"
    assert refusals.keys() == causes.keys()
    assert all(cause in refusals[line] for line, cause in causes.items())


def test_a_row_of_totals_is_refused_and_an_item_named_total_is_not(tmp_path):
    listings, refusals = read(tmp_path, "item,title,price\ntotal,Total Recall,3\nTotal,,3.00\n")
    assert listings == [Listing("total", "Total Recall", attributes={"price": "3"})]
    assert list(refusals) == [3]
    assert "row of totals" in refusals[3]


def test_file_with_no_item_column_says_how_to_name_it(tmp_path):
    with pytest.raises(HeadraceError, match=r"found: code, title\); name it with --item-column"):
        read(tmp_path, "code,title\n1,A\n")
    assert read(tmp_path, "code,title\n1,A\n", item_field="code") == ([Listing("1", "A")], {})


@pytest.mark.parametrize(
    ("field", "content"),
    [
        ("item", 1.5),
        ("title", {}),
        ("title", "\ud800"),
        ("size", {"a": 1}),
        ("attributes", 3),
        ("price", float("inf")),
        ("expires", "soon"),
        ("expires", 20300101),
        ("categories", [[]]),
    ],
    ids=ascii,
)
def test_bad_field_is_named(field, content):
    with pytest.raises(BadField, match=field) as caught:
        to_listing({"item": "a", field: content})
    assert caught.value.field == field
