import logging
import re
import sqlite3
from random import Random

import pytest

from headrace import HeadraceError, Listing
from headrace.conditions.condition import MOST_SEARCHES
from headrace.conditions.syntax import FUNCTIONS
from headrace.data.catalog import quantity
from headrace.data.products import Products
from headrace.data.query import Query
from headrace.placements.definition import Boost, SitePlacement
from headrace.ranking.catalog_index import CatalogIndex
from headrace.ranking.cost import allowed_seconds, estimated_seconds

NOW = quantity("2027-03-10T12:00")
ITEMS = [
    Listing(
        "007",
        "Red Mug",
        ("kitchen", "sale"),
        {
            "price": "9.50",
            "brand": "acme",
            "sizes": ("41", "42"),
            "organic": "TRUE",
            "published": "2027-03-10T08:00:00Z",
        },
        "g",
    ),
    Listing(
        "7",
        "Tea 100%",
        ("kitchen",),
        {
            "price": 100.0,
            "brand": "Own",
            "sizes": "42.0",
            "organic": False,
            "zip": "01",
            "published": "2027-03-01",
        },
    ),
    Listing("tent", "Tent (red)", ("garden",), {"price": "20", "zip": "1", "list price": 25.0}),
]


def index(listings=ITEMS):
    catalog = CatalogIndex(Products())
    catalog.make_room(len(listings) + 2)  # The last rows are items outside the catalogue.
    catalog.put(dict(enumerate(listings)))
    return catalog


def passing(text, cart=(), catalog=None):
    catalog = catalog or index()
    catalog.check_condition(text)
    rows = catalog.eligible(Query(filters=(text,)), int(NOW * 1e6), cart).rows
    return " ".join(catalog.listings[row].item for row in rows)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price < 20", "007"),
        ("price <= '20'", "007 tent"),
        ("price = 9.5", "007"),
        ("price IN (20, 100, -1)", "7 tent"),
        ("item = 7", "7"),
        ("item IN (007, 'tent')", "007 tent"),
        ("zip = '01'", "7"),
        ("sizes = 42", "007 7"),
        ("category = 'sale'", "007"),
        ("'sale' IN categories", "007"),
        ("category != 'sale'", "7 tent"),
        ("brand != 'acme'", "7"),
        ("brand IS NULL", "tent"),
        ("group = 'g'", "007"),
        ("organic", "007"),
        ("NOT organic", "7"),
        ("organic IS NOT TRUE", "7 tent"),
        ("lower(brand) = 'own'", "7"),
        ("title ILIKE '%red%'", "007 tent"),
        ("title NOT LIKE 'T_a%'", "007 tent"),
        ("contains(title, '(red)') OR ends_with(title, '0%')", "7 tent"),
        ('price < "list price" * 0.9', "tent"),
        ('coalesce("list price", 0) = 0 AND round(price) = 10', "007"),
        ("published > now() - INTERVAL '1 day'", "007"),
        ("now() - published > INTERVAL 2 days", "7"),
        ("published >= current_date", "007"),
        ("published < DATE '2027-03-02'", "7"),
        ("published > current_date - 7", "007"),
        ("published >= current_date - 3 * 3", "007 7"),
        ("current_date - published > 8", "7"),
        ("published + price < current_date + 10", "007"),
        ("published = DATE '2027-02-27' + 2", "7"),
        ("published = current_date + INTERVAL '8 hours'", "007"),
        ("published > current_date - 604800", "007"),
        ("published > now() - 5 * 3600", "007"),
        ('100 IN ("list price", price)', "7"),
        ('price IN ("list price", 100)', "7"),
        ('price NOT IN ("list price", 100)', "tent"),
        ("price / (zip - 1) > 1", ""),
        ("title = title AND category = categories", "007 7 tent"),
        ("brand = lower(brand)", "007"),
        ("brand != title", "007 7"),
        ("coalesce(brand, '') != 'acme'", "7 tent"),
        ("Price < 20 AND TITLE LIKE 'Red%'", "007"),
    ],
)
def test_a_condition_passes_the_items_that_it_describes(text, expected):
    assert passing(text) == expected


@pytest.mark.parametrize(
    ("text", "cart", "expected"),
    [
        ("category = item.category AND price > item.price", (0,), "7"),
        ("category != item.category", (2, 1), "tent"),
        ("category IN cart.category", (2, 1), "007 7 tent"),
        ("price < sum(cart.price) AND price > min(cart.price)", (0, 2), "tent"),
        ("item.brand = 'acme' AND price > 50", (0,), "7"),
        ("price > item.price", (-1,), ""),
        ("PRICE > ITEM.Price", (2,), "7"),
        ("lower(title) != lower(item.title)", (0,), "7 tent"),
        ("brand NOT IN (item.brand, 'acme')", (2,), ""),
        ("item.price IS NULL OR price > item.price", (), "007 7 tent"),
    ],
)
def test_a_condition_reads_the_item_or_cart_in_hand(text, cart, expected):
    assert passing(text, cart) == expected


def test_two_names_are_equal_if_they_spell_one_number_or_share_a_value():
    pairs = {
        "text": ("acme", "acme"),
        "number": ("9.50", 9.5),
        "lists": (("a", "b"), ("c", "b")),
        "list": (42.0, ("41", "42")),
        "apart": (("a", "b"), "c"),
        "serial": ("12345678901234567890", "12345678901234567891"),
    }
    catalog = index([Listing(i, attributes={"a": a, "b": b}) for i, (a, b) in pairs.items()])
    assert passing("a = b", catalog=catalog) == "text number lists list"
    assert passing("a != b", catalog=catalog) == "apart serial"
    assert passing("a = item.b", (1,), catalog) == "number"


def test_a_name_is_found_in_any_letter_case_and_its_own_spelling_comes_first():
    catalog = index([Listing("old", attributes={"Price": 1.0})])
    assert passing("price = 1", catalog=catalog) == "old"
    catalog.put({1: Listing("both", attributes={"Price": 1.0, "price": 2.0})})
    assert passing("price = 1", catalog=catalog) == "old"
    assert passing("Price = 1", catalog=catalog) == "old both"
    catalog.put({2: Listing("new", attributes={"PRICE": 1.0})})
    assert passing("price = 1", catalog=catalog) == "old new"


NUMBERS = [None, 0.0, 1.0, 2.0, 2.5, -3.0]
WORDS = [None, "tea", "Tea", "teapot", "a.b", "50%"]
GRAMMAR = {
    "C": [
        *("T", "T", "T", "NOT T", "NOT (C)", "(C) IS TRUE", "(C) IS NOT FALSE"),
        *("C AND C", "C OR C", "(C OR C) AND C"),
    ],
    "T": [
        *(f"N {sign} N" for sign in ("=", "!=", "<", "<=", ">", ">=")),
        *("N IN (N, N, N)", "N NOT IN (N, N)", "N BETWEEN N AND N", "N NOT BETWEEN N AND N"),
        *("W = W", "W <> W", "W IN (W, W, W)", "W NOT IN (W, W)", "(N) IS NULL", "W IS NOT NULL"),
        *("V LIKE P", "V NOT LIKE P", "D < D", "D = D", "D - D >= 2"),
    ],
    "N": [
        *("a", "b", "a", "b", "item.a", "0.0", "1.0", "2.5", "-3.0", "a", "b", "2.0"),
        *("N + N", "(N - N)", "N * N", "N / N", "abs(N)", "round(N)", "coalesce(N, N)"),
    ],
    "V": ["x", "y", "item.x", "lower(x)", "upper(y)", "lower(item.x)"],
    "W": ["V", "V", "V", "'tea'", "'TEA'", "'a.b'", "coalesce(W, W)"],
    "P": ["'tea'", "'%ea'", "'t%'", "'%e%'", "'_ea%'", "'%'", "'%%'", "''", "'a.%'", "'%.'"],
    "D": ["day", "current_date", "(D - 1)", "(D + b)"],
}


def generated(random, symbol="C", depth=0):
    """Each capital letter is replaced by one of its rules. The first rule ends the recursion."""
    rule = random.choice(GRAMMAR[symbol]) if depth < 4 else GRAMMAR[symbol][0]
    return re.sub(r"\b[A-Z]\b", lambda found: generated(random, found[0], depth + 1), rule)


@pytest.mark.parametrize("seed", range(4))
def test_generated_conditions_agree_with_sqlite(seed):
    random, database = Random(seed), sqlite3.connect(":memory:")
    choices = {"a": NUMBERS, "b": NUMBERS, "x": WORDS, "y": WORDS}
    choices["day"] = [None, "2027-03-08", "2027-03-09", "2027-03-10"]
    rows = [{name: random.choice(each) for name, each in choices.items()} for _ in range(60)]
    database.execute("PRAGMA case_sensitive_like = true")
    database.execute("CREATE TABLE t (a, b, x, y, day)")
    database.executemany("INSERT INTO t VALUES (:a, :b, :x, :y, julianday(:day))", rows)

    def stored(value):
        """A CSV file's numbers are text."""
        return f"{value:.2f}" if isinstance(value, float) and random.random() < 0.5 else value

    attributes = [{name: stored(v) for name, v in row.items() if v is not None} for row in rows]
    catalog = index([Listing(str(at), attributes=each) for at, each in enumerate(attributes)])
    compared = 0
    while compared < 400:
        text, hand = generated(random), random.randrange(len(rows))
        if len(text) > 150 or len(re.findall("LIKE|lower|upper", text)) > MOST_SEARCHES:
            continue
        sql = text.replace("current_date", "julianday('2027-03-10')")
        sql = re.sub(r"item\.(\w)", r":\1", sql)
        found = database.execute(f"SELECT rowid - 1 FROM t WHERE {sql}", rows[hand])
        assert passing(text, (hand,), catalog) == " ".join(str(at) for (at,) in found), text
        compared += 1


@pytest.mark.parametrize("rows", [100, 215_000, 2_000_000])
def test_ordinary_conditions_are_allowed_for_a_full_batch_on_any_catalogue(rows):
    (catalog := index()).make_room(rows)
    query = Query(
        filters=("title NOT ILIKE '%used%' AND category = item.category AND price > item.price",),
        rules=SitePlacement(boosts=(Boost("brand = item.brand", 2),)),
    )
    assert estimated_seconds(catalog, [query] * 1000, 20) < allowed_seconds(catalog, 1000)


def test_a_filter_follows_the_catalogue():
    catalog = index()
    assert passing("price < item.price", (2,), catalog) == "007"
    catalog.put({2: Listing("tent", attributes={"price": 500.0})})
    assert passing("price < item.price", (2,), catalog) == "007 7"
    catalog.make_room(20)
    catalog.put({0: None, 12: Listing("pen", attributes={"price": 1.0})})
    assert passing("price < item.price", (2,), catalog) == "7 pen"
    assert passing("lower(item) LIKE 'p%'", (), catalog) == "pen"
    catalog.put({13: Listing("Pot")})
    assert passing("lower(item) LIKE 'p%'", (), catalog) == "pen Pot"
    assert passing("organic", (), catalog) == ""  # A name that it once had is still no mistake.


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("prise < 20", "did you mean 'price'"),
        ("price < item.prise", "did you mean 'price'"),
        ("price in (1e)", "no number"),
        ("price < max(cart.price, 3)", "takes one name"),
        ('brand = "acme"', "single quotes"),
        ("item IN (SELECT * FROM read_csv('items.csv'))", "'read_csv', which is not one of"),
        ("item IN (SELECT item FROM t)", "stops making sense"),
        ("price < 20; DROP TABLE t", "';', which is not allowed"),
        ("title -> '$[\nERROR' = 1", "not allowed"),
        ("price <", "stops making sense"),
        ("title = 'mug\nERROR forged", "not closed"),
        ("price + 1", "not a comparison"),
        ("price > 'cheap'", "where a number or a date"),
        ("brand = NULL", "IS NULL"),
        ("price > cart.price", "min, max"),
        ("shop.price > 1", "only item., cart. or param."),
        ("published > now() - INTERVAL '1 fortnight'", "one number and one of"),
        ("   ", "empty"),
        ("(" * 500 + "price < 1" + ")" * 500, "levels of brackets"),
        ("NOT " * 900 + "organic", "names and signs"),
        ("price < 1" + " " * 5000, "4,000 characters"),
        (" OR ".join(["title LIKE '%a%'"] * 6), "more than 5 times"),
    ],
)
def test_anything_else_is_refused_on_one_line_and_not_logged(text, told, caplog):
    with caplog.at_level(logging.DEBUG), pytest.raises(HeadraceError, match=told) as refusal:
        passing(text)
    assert "\n" not in str(refusal.value)
    assert not caplog.records


PIECES = [
    *re.findall(
        r"'1 day'|\S+",
        r"""price title item.price cart.brand ( ) , . + - * / = < AND NOT IN IS NULL TRUE LIKE
        ILIKE BETWEEN INTERVAL day DATE current_date current_timestamp SELECT ' " -- /* \\ ""
        1 1e 1e999 1.2.3 0x1f 1_0 1e- .5 'a' '' '1e' '2027-03-01' '0001-01-01' '1 day'""",
    ),
    *(f"{name}(" for name in FUNCTIONS),
    *("9" * 400, "\x00", "'\ud800'", "\u0663", "'\u0130%'", "'" + "_" * 200 + "'"),
]


@pytest.mark.parametrize("seed", range(2))
def test_any_text_gives_a_result_or_a_clear_error(seed, caplog):
    """The texts are good conditions with a few changes, and runs of pieces in any order."""
    random, catalog, read = Random(seed), index(), 0
    names = {"a": "price", "b": "sizes", "x": "title", "y": "brand", "day": "published"}
    for _ in range(2500):
        words = re.findall(r"'.*?'|[\w.]+|[<>!=]+|\S", generated(random, "T"))
        words = [names.get(word, word) for word in words] if random.random() < 0.7 else []
        for _ in range(random.randint(1, 2 if words else 7)):
            at = random.randint(0, len(words))
            words[at : at + random.randint(0, 1)] = [random.choice(PIECES)]
        try:
            passing(random.choice([" ", " ", " ", ""]).join(words), (0, 1), catalog)
            read += 1
        except HeadraceError as error:
            assert re.fullmatch(r"(the|a) (condition|catalogue) .{10,500}", str(error)), words
    assert 0 < read < 2500
    assert not caplog.records
