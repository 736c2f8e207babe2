"""How much CPU time some lists' filters and boosts need, estimated before any is tested.

The estimate reads no clock, so the same request is taken or refused however busy the machine is.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from headrace.conditions.columns import Case
from headrace.conditions.condition import Condition, Params
from headrace.data.query import Query
from headrace.ranking.catalog_index import CatalogIndex, attribute_column
from headrace.ranking.rules.registry import RULES, conditions_of

MOST_SECONDS = 2
_MORE_A_LIST_AND_ROW = 1e-8
"""Enough for ordinary conditions on the item in hand, so that those work on any catalogue."""

# Seconds, as measured on 215,000 items and rounded up.
_PASS, _PASS_A_ROW = 1e-5, 0.2e-9
_VALUE = 4e-6
_SEARCH, _SEARCH_A_VALUE, _SEARCH_A_CHARACTER = 5e-4, 15e-9, 0.4e-9
_PAIR, _PAIR_A_VALUE = 2e-3, 70e-9
# Passes over the rows, beside those of the condition itself.
_PASSES_A_LIST, _PASSES_AN_ATTRIBUTE = 12, 5


def columns_read(query: Query) -> Iterator[tuple[str, Case]]:
    yield from ((attribute_column(name), None) for name, _ in query.attributes)
    for condition in conditions_of(query):
        yield from condition.columns


def allowed_seconds(catalog: CatalogIndex, lists: int) -> float:
    return MOST_SECONDS + lists * catalog.capacity * _MORE_A_LIST_AND_ROW


def estimated_seconds(catalog: CatalogIndex, queries: Iterable[Query], cart_size: int) -> float:
    """Lists share a condition's result, unless it reads the item or cart in hand, or parameters
    in which they differ."""
    tests, passes = Counter[tuple[Condition, Params]](), 0
    for query, lists in Counter(queries).items():
        conditions = conditions_of(query)
        for condition in conditions:
            key = condition, query.params if condition.params else ()
            tests[key] = tests[key] + lists if condition.hand else 1
        each = _PASSES_A_LIST + sum(rule.passes * len(rule.conditions(query)) for rule in RULES)
        each += _PASSES_AN_ATTRIBUTE * len(dict(query.attributes))
        passes += each * (lists if any(condition.hand for condition in conditions) else 1)
    tested = sum(
        times * _one_test(catalog, each, max(cart_size, len(params)))
        for (each, params), times in tests.items()
    )
    return tested + passes * _one_pass(catalog)


def _one_pass(catalog: CatalogIndex) -> float:
    return _PASS + _PASS_A_ROW * catalog.capacity


def _one_test(catalog: CatalogIndex, condition: Condition, cart_size: int) -> float:
    work = condition.work
    seconds = work.passes * _one_pass(catalog) + (work.values + work.carts * cart_size) * _VALUE
    for searched, pattern in work.searches:
        seconds += _SEARCH
        if (key := (searched.name, searched.case)) in condition.columns:
            # Each wildcard slows a search, and one for a single character does so the most.
            slower = 1 + 5 * pattern.count(".") - 4 * pattern.count(".*")
            column = catalog.column(*key)
            seconds += column.value_count * _SEARCH_A_VALUE
            seconds += column.characters * _SEARCH_A_CHARACTER * slower
    for pair in work.pairs:
        columns = [catalog.column(each.name, each.case) for each in pair]
        if not all(column.only_numbers for column in columns):
            values_a_row = sum(max(each.value_count / len(each.contents), 1) for each in columns)
            seconds += _PAIR + len(catalog.listings) * values_a_row * _PAIR_A_VALUE
    return seconds
