import gzip
import json

import polars as pl
import pytest

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.catalogs.files import read_listings
from headrace.events.edits import BadField, to_edit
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


@pytest.mark.parametrize(
    "last", ["Total (1),,3.00", "TOTALS:,1 item,3.00 USD", ",Grand total,USD 3"]
)
def test_a_row_of_totals_is_no_item_and_one_named_total_is(tmp_path, last):
    rows = f"item,title,price\nSubtotal,,0\ntotal,Total Recall,3\n{last}\n"
    listings, refusals = read(tmp_path, rows)
    assert listings == [Listing("total", "Total Recall", attributes={"price": "3"})]
    assert list(refusals) == [2]
    assert "row of totals" in refusals[2]


@pytest.mark.parametrize(
    ("other", "day"), [("25/12/2030", "2031-04-05"), ("12/25/2030", "2031-05-04")]
)
def test_another_row_settles_the_order_of_day_and_month(tmp_path, other, day):
    listings, refusals = read(tmp_path, f"item,expires\na,05/04/2031\nb,{other}\nc,20310101\n")
    assert listings[0] == to_edit({"item": "a", "expires": day}).onto(None)
    assert list(refusals) == [4]


@pytest.mark.parametrize(
    ("cells", "prices"),
    [
        (["15.00 USD", "$1,299", "ask us", "7.50"], [15, 1299, "ask us", "7.50"]),
        (["19,90 €", "1.299", "EUR 1 050,5"], [19.9, 1299, 1050.5]),
    ],
)
def test_written_prices_become_numbers(tmp_path, cells, prices):
    listings, _ = read(tmp_path, "item;price\n" + "".join(f"{each};{each}\n" for each in cells))
    assert [listing.attributes["price"] for listing in listings] == prices


@pytest.mark.parametrize(
    ("rows", "flag"),
    [
        ("item;price\na;1,299\n", "--decimal-mark"),
        ("item;price\na;1.299 €\n", "--decimal-mark"),
        ("item;expires\na;05/04/2031\n", "--time-format"),
    ],
)
def test_a_cell_that_nothing_settles_is_refused(tmp_path, rows, flag):
    listings, refusals = read(tmp_path, rows)
    assert not listings and flag in refusals[2]


def test_a_title_may_begin_with_a_quote(tmp_path):
    listings, refusals = read(tmp_path, 'sku\ttitle\na\t"Big" mug\nb\t12" pan\nc\tJug\n')
    assert [each.title for each in listings] == ['"Big" mug', '12" pan', "Jug"] and not refusals


def test_the_rule_under_a_header_is_no_item(tmp_path):
    table = "| id | title |\n|---|:--|\n| 1 | Mug |\n"
    assert read(tmp_path, table) == ([Listing("1", "Mug")], {})


def test_an_untitled_row_of_the_same_item_clears_nothing(tmp_path):
    listings, _ = read(tmp_path, "item,title,brand,size\ncap,Cap,Fjell,S\ncap,,,L\n")
    assert listings[-1] == Listing("cap", "Cap", attributes={"brand": "Fjell", "size": "L"})


@pytest.mark.parametrize(
    "content",
    [
        "user_id,item_id,timestamp\nann,cap,1700000000\n",
        "customer,sku,title\nann,cap,Cap\nbo,cap,Cap\n",
        '{"userId": "ann", "event": "Product Viewed", "name": "Cap"}\n',
    ],
)
def test_an_event_log_is_no_catalogue(tmp_path, content):
    with pytest.raises(HeadraceError, match="is an event log"):
        read(tmp_path, content)


def test_a_catalogue_may_name_each_items_seller(tmp_path):
    assert len(read(tmp_path, "id,title,user_id\n1,Cap,ann\n2,Mug,ann\n")[0]) == 2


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
        to_edit({"item": "a", field: content})
    assert caught.value.field == field
