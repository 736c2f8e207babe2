import re
import shlex

import pytest

from headrace.data.catalog import Listing, quantity
from headrace.errors import HeadraceError
from headrace.events.catalogs.files import read_listings
from headrace.events.edits import to_edit
from headrace.events.formats.files import read_events
from headrace.settings import Settings

NEW_YEAR = 1_640_995_200


@pytest.fixture
def read(tmp_path):
    def read(content, old=None, **definitions):
        (tmp_path / "items.csv").write_text(content)
        file = read_listings(tmp_path / "items.csv", Settings(catalog_columns=definitions))
        assert not file.refusals
        read.notes = file.notes
        return {edit.item: edit.onto(old) for edit in file.edits}

    return read


def quantities(items, name):
    return [quantity(each.attributes.get(name)) for each in items.values()]


def test_any_field_is_defined_by_a_column_or_a_condition(read):
    items = read(
        "Nr;Bezeichnung;Preis (netto);Aktiv;Lager\n"
        "01;Topf;9,90 €;ja;0,00\n02;Krug;1.200;nein;3,00\n",
        item="Nr",
        title="bezeichnung",
        price="Preis (netto)",
        hidden="aktiv != 'ja'",
        in_stock="Lager > 0",
    )
    attributes = {"price": 9.9, "in_stock": False, "Aktiv": "ja", "Lager": 0}
    assert items["01"] == Listing("01", "Topf", attributes=attributes)
    assert items["02"].hidden and items["02"].attributes["price"] == 1200


def test_a_definition_takes_the_place_of_a_layouts(read):
    rows = "Handle,Title,Variant Price,Status,Note\na,A,5,draft,new\nb,B,5,active,recall\nb,,6,,\n"
    items = read(rows, hidden="note = 'recall'", label="Note")
    assert [(each.hidden, each.attributes["label"]) for each in items.values()] == [
        (False, "new"),
        (True, "recall"),
    ]


def test_an_empty_cell_never_unhides_an_item(read):
    recalled = Listing("a", hidden=True)
    assert read("item,online\na,\n", recalled, hidden="online != 1")["a"].hidden
    assert read("item,online\na,0\n", recalled, hidden="")["a"].hidden
    assert read("Handle,Title,Variant Price,Status\na,A,5,\n", recalled)["a"].hidden
    assert not read("item,online\na,1\n", recalled, hidden="online != 1")["a"].hidden


def test_a_definition_that_names_a_missing_column_is_refused(read):
    with pytest.raises(HeadraceError, match=r"needs a column 'onlin' \(found: item, online"):
        read("item,online\na,1\n", hidden="onlin != 1")


def test_a_later_row_erases_nothing_and_can_be_skipped(read):
    rows = "item,title,price,language\na,Hat,5,\na,Hut,,de\n"
    assert quantities(read(rows), "price") == [5]
    assert read(rows, skip="language IS NOT NULL")["a"].title == "Hat"


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("status", "active", "draft"),
        ("Active (0/1)", "1", "0"),
        ("Veröffentlicht", "1", "-1"),
        ("Publié", "oui", "non"),
        ("is_deleted", "false", "true"),
        ("Zustand", "Aktiv", "Entwurf"),
        ("Visibilidad en el catálogo", "visible", "oculto"),
    ],
)
def test_an_unread_column_of_states_stops_the_file_and_each_flag_settles_it(read, name, on, off):
    rows = f"item,title,{name}\na,A,{on}\nb,B,{off}\n"
    with pytest.raises(HeadraceError, match="which items are on sale") as caught:
        read(rows)
    (flag,) = shlex.split(re.search(r'--column (".*"), or', str(caught.value))[1])
    items = read(rows, hidden=flag.removeprefix("hidden="))
    assert [each.hidden for each in items.values()] == [False, True]
    assert not any(each.hidden for each in read(rows, hidden="").values())


def test_columns_that_could_hide_nothing_stop_nothing(read):
    header = "item,status,published,publisher,activity,state,on_sale\n"
    assert len(read(header + "a,active,2021-01-01,Orbit,golf,CA,0\nb,active,,Tor,judo,NY,1\n")) == 2


def test_numbers_are_read_in_any_column_that_holds_only_numbers(read):
    items = read("item;stock;packs;sizes;note\na;3.400,00;1.200;38,40;1,5\nb;7,00;4;42;big\n")
    assert (quantities(items, "stock"), quantities(items, "packs")) == ([3400, 7], [1200, 4])
    assert (items["a"].attributes["sizes"], items["a"].attributes["note"]) == ("38,40", "1,5")


def test_a_cell_with_two_readings_is_counted_and_named(read):
    read("item;stock;published\na;1,200;03/04/2021\n")
    assert "stock is not read in 1 rows: '1,200' has two readings" in read.notes[-2]
    assert "published is not read in 1 rows" in read.notes[-1]


def test_a_word_among_amounts_is_named_and_costs_only_itself(read):
    assert quantities(read("item;stock\na;2,00\nb;plenty\nc;\n"), "stock") == [2, None, None]
    assert "stock is not read in 1 rows: 'plenty'" in read.notes[-1]


@pytest.mark.parametrize(
    "cell",
    [f"{NEW_YEAR}000", "Fri, 31 Dec 2021 19:00:00 EST", "01.01.2022", "1/1/2022", "20220101"],
)
def test_a_time_is_read_in_a_file_and_in_a_record(read, cell):
    items = read(f"item;published;release_date\na;{cell};{cell}\n")
    assert quantities(items, "published") == quantities(items, "release_date") == [NEW_YEAR]
    assert quantity(to_edit({"item": "a", "published": cell}).attributes["published"]) == NEW_YEAR


@pytest.mark.parametrize("cell", ["9999-12-31", "31.12.2999", "0000-00-00 00:00:00", "Never", "0"])
def test_never_has_many_spellings(read, cell):
    assert read(f"item,expires\na,{cell}\n", Listing("a", expires=5))["a"].expires is None


def test_what_is_never_available_stays_withheld(read):
    assert read("item,available_from\na,9999-12-31\n")["a"].is_withheld(2 * NEW_YEAR)


def test_an_events_price_is_read_as_a_catalogues_and_what_is_left_out_is_named(tmp_path):
    rows = "user;item;price;progress\na;x;9,90 €;0,5\nb;x;1.200;95\nc;x;free;80\n"
    (tmp_path / "events.csv").write_text(rows)
    file = read_events(tmp_path / "events.csv", Settings())
    assert file.events.price[:2].tolist() == [9.9, 1200]
    price, progress = file.warnings()
    assert "in 1 of its rows: price 'free'" in price
    assert "in 2 of its rows: progress '95'" in progress
