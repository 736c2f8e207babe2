import numpy as np
import openpyxl
import pytest

from headrace import Settings
from headrace.errors import HeadraceError
from headrace.events.formats import sources
from headrace.events.formats.files import read_events
from headrace.events.memory import to_events
from headrace_batch.importing import import_file

SHOPIFY = """\
Name,Email,Financial Status,Created at,Lineitem sku,Cancelled at,Id
#1,ann,paid,2024-03-01 10:00:00 -0700,pot,,71
#1,ann,,2024-03-01 10:00:00 -0700,cup,,
#1,ann,,2024-03-01 10:00:00 -0700,cup,,
#2,bo,partially_refunded,2024-03-02 10:00:00 -0700,cup,,72
#3,cy,paid,2024-03-03 10:00:00 -0700,pot,2024-03-04 10:00:00 -0700,73
#3,cy,,2024-03-03 10:00:00 -0700,cup,,
"""
EXPORTS = {
    "shopify": (
        SHOPIFY,
        {"user_field": "Email", "item_field": "Lineitem sku", "order_field": "Name"},
    ),
    "only the order's id repeats": (
        "order_id,status,date,customer_id,sku\n1,wc-completed,2024-03-01,ann,pot\n1,,,,cup\n"
        "1,,,,cup\n2,wc-on-hold,2024-03-02,bo,cup\n3,wc-failed,2024-03-03,cy,pot\n3,,,,cup\n",
        {},
    ),
    "nothing repeats": (
        "Order ID,Order Status,Date,Customer,SKU\n1,Shipped,2024-03-01,ann,pot\n,,,,cup\n"
        ",,,,cup\n2,Pending,2024-03-02,bo,cup\n3,Canceled,2024-03-03,cy,pot\n,,,,cup\n",
        {},
    ),
    "a shop's own statuses": (
        "order,Stage,date,user,sku\n1,5,2024-03-01,ann,pot\n1,5,2024-03-01,ann,cup\n"
        "2,4,2024-03-02,bo,cup\n1,5,2024-03-01,ann,cup\n3,9,2024-03-03,cy,pot\n3,,,,cup\n",
        {"cancelled_field": "stage=8,9"},
    ),
}
LINES = """\
user,item,timestamp,order
ann,cup,2024-03-01T10:00:07Z,1
ann,cup,2024-03-01T10:00:07Z,1
bo,cup,2024-03-01,2
bo,cup,2024-03-01,3
"""


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "log.csv").write_text(text)
        return tmp_path / "log.csv"

    return write


def rows(file):
    events = file.events
    users = [events.users[user] for user in events.user]
    items, kinds = ([events.names[key] for key in keys] for keys in (events.item, events.kind))
    return sorted(zip(users, items, kinds, strict=True))


@pytest.mark.parametrize("block", [20, 1 << 20])
@pytest.mark.parametrize("shop", EXPORTS)
def test_each_line_is_a_purchase_unless_its_order_is_cancelled(written, monkeypatch, shop, block):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block)
    text, names = EXPORTS[shop]
    file = read_events(written(text), Settings(**names))
    bought = [("ann", "cup"), ("ann", "cup"), ("ann", "pot"), ("bo", "cup")]
    assert rows(file) == [(*line, "purchase") for line in bought]
    assert len(set(file.events.fingerprint)) == 4
    assert (len(file.skips), file.refused, file.undated, list(file.warnings())) == (2, 0, 0, [])


def test_lines_and_orders_are_stored_once_each_however_they_are_split(store, settings, written):
    header, *lines = LINES.splitlines(keepends=True)
    assert import_file(store, written(header + lines[3]), settings).stored == 1
    assert import_file(store, written(LINES), settings).stored == 3
    assert import_file(store, written(header + "".join(lines[::-1])), settings).stored == 0


@pytest.mark.parametrize("typed", [False, True])
def test_events_whose_fingerprints_lack_their_order_are_not_doubled(
    store, settings, written, typed
):
    """Earlier versions stored these two, as clicks if they had no type."""
    kind = {"event": "purchase"} if typed else {}
    old = [
        {"user": "ann", "item": "cup", "timestamp": "2024-03-01T10:00:07Z"} | kind,
        {"user": "bo", "item": "cup", "timestamp": "2024-03-01"} | kind,
    ]
    events = to_events(old, settings)
    events.orders[1] = "2"
    store.histories.load([events])
    text = LINES.replace("\n", ",purchase\n").replace("purchase", "event", 1) if typed else LINES
    report = import_file(store, written(text), settings)
    assert (report.stored, report.duplicates) == (2, 2)


def test_a_line_that_was_stored_without_its_orders_time_is_not_doubled(store, settings, written):
    path = written("user,item,date,order\nann,pot,2024-03-01T10:00:07Z,1\nann,cup,,1\n")
    assert import_file(store, path, settings.model_copy(update={"order_field": ""})).stored == 2
    assert import_file(store, path, settings).stored == 0


def test_an_unread_column_is_named_if_it_marks_an_order_that_the_status_does_not(written):
    text = "user,item,order,Status,Refund Amount,Storno\nann,cup,1,paid,2,\nbo,cup,2,{},0,ja\n"
    assert len(read_events(written(text.format("refunded")), Settings()).events) == 1
    with pytest.raises(HeadraceError, match="--cancelled-column Storno"):
        read_events(written(text.format("paid")), Settings())


def test_a_click_does_not_hide_a_purchase_on_its_date(store, settings, written):
    import_file(store, written("user,item,date\nbo,cup,2024-03-01\n"), settings)
    assert import_file(store, written(LINES), settings).stored == 4


def test_the_default_type_is_that_of_rows_that_name_none(written):
    path = written("user,item,event\nann,cup,\nbo,cup,view\n")
    file = read_events(path, Settings(default_event="purchase"))
    assert rows(file) == [("ann", "cup", "purchase"), ("bo", "cup", "view")]


def test_a_purchase_stays_if_its_refund_is_an_event(written):
    text = "user,item,event,order,status\nann,cup,purchase,1,refunded\nann,cup,refund,1,refunded\n"
    assert len(read_events(written(text), Settings()).events) == 2


def test_an_unknown_status_is_named(written):
    file = read_events(written("user,item,order,Status\nann,cup,1,closed\n"), Settings())
    assert "--cancelled-column Status=closed" in next(file.warnings())


COUNTER = "id,user,item,time\n1,ann,cup,2024-03-01\n1,ann,cup,2024-03-05\n"


@pytest.mark.parametrize(
    ("text", "flag", "mend", "count"),
    [
        (COUNTER, '--id-column ""', {"id_field": ""}, 2),
        (COUNTER, "--id-column id", {"id_field": "id"}, 1),
        ("id,order,user,item,ts\n" + "7,1,ann,cup,5\n" * 2, "--id-column", {"id_field": ""}, 2),
        (
            "user,item,Order No\nann,cup,1\n",
            "--order-column 'Order No'",
            {"order_field": "Order No"},
            1,
        ),
        (
            "user,item,order,Lage\nann,cup,1,storniert\nbo,cup,2,neu\nbo,pot,3,neu\n",
            "--cancelled-column Lage",
            {"cancelled_field": "Lage"},
            2,
        ),
        ("user,item\nann,N1 N2 N3\nbo,N3 N4\n", "--item-separator ' '", {"item_separator": " "}, 5),
    ],
)
def test_a_doubtful_column_is_named_with_a_flag_that_settles_it(written, text, flag, mend, count):
    with pytest.raises(HeadraceError, match=flag):
        read_events(written(text), Settings())
    events = read_events(written(text), Settings().model_copy(update=mend)).events
    assert len(set(zip(events.user, events.fingerprint, strict=True))) == count


def test_an_event_that_is_sent_again_a_little_later_keeps_its_id(written):
    text = "id,user,item,time\n1,ann,cup,1700000000\n1,ann,cup,1700000030\n"
    assert len(np.unique(read_events(written(text), Settings()).events.fingerprint)) == 1


@pytest.mark.parametrize("cell", ['{""sku"": ""cup""}', '[{""sku"": ""cup""}]'])
def test_a_path_reaches_into_a_json_cell(written, cell):
    path = written(f'user,event,data\nann,view,"{cell}"\nann,$pageview,{{}}\n')
    file = read_events(path, Settings(item_field="data.sku"))
    assert (rows(file), len(file.skips)) == ([("ann", "cup", "view")], 1)


def test_a_sheet_is_chosen_by_its_name(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["sum", 3])
    orders = book.create_sheet("Orders")
    for row in ["user", "item"], ["ann", "cup"]:
        orders.append(row)
    book.save(path)
    assert rows(read_events(path, Settings(sheet="orders"))) == [("ann", "cup", "click")]
    for sheet in None, "Sales":
        with pytest.raises(HeadraceError, match="--sheet among Sheet, Orders"):
            read_events(path, Settings(sheet=sheet))
