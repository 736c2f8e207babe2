"""What a condition's tree means: a test of every row at once."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from sqlglot import exp

from headrace.arrays import Bools, Doubles
from headrace.conditions.columns import (
    Case,
    CatalogColumn,
    Content,
    Value,
    is_exact,
    number_in,
    readings,
    spelt,
    value_of,
)
from headrace.conditions.syntax import read_tree, refusal
from headrace.data.catalog import Listing, attribute_values, quantity
from headrace.errors import HeadraceError

MOST_SEARCHES = 5
"""Terms such as LIKE, which read all of a column's text."""

_ORDERS: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    exp.LT: (np.less, np.greater_equal),
    exp.LTE: (np.less_equal, np.greater),
    exp.GT: (np.greater, np.less_equal),
    exp.GTE: (np.greater_equal, np.less),
}
"""Where each is true, and where false. Neither holds for NaN."""
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: lambda above, below: np.divide(above, np.where(below == 0, np.nan, below)),
}
_OF_ONE: dict[type, Callable[[Any], Any]] = {
    exp.Neg: np.negative,
    exp.Abs: np.abs,
    exp.Floor: np.floor,
    exp.Ceil: np.ceil,
    exp.Round: lambda number: np.trunc(number + np.copysign(0.5, number)),
}
_OF_CART: dict[type, Callable[[Any], Any]] = {
    exp.Min: np.min,
    exp.Max: np.max,
    exp.Sum: np.sum,
    exp.Avg: np.mean,
}
_PATTERNS = {exp.Contains: "{}", exp.StartsWith: "^{}", exp.EndsWith: "{}$"}
_CASES: dict[type, Callable[[str], str]] = {exp.Lower: str.lower, exp.Upper: str.upper}
_DAY = 86400
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": _DAY, "week": 7 * _DAY}
_SECONDS |= {"month": 30 * _DAY, "year": 365 * _DAY}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NOW = exp.Anonymous, exp.CurrentTimestamp
_TRUTHS = {True: ("true", "yes"), False: ("false", "no")}
_EVERYWHERE = np.ones(1, np.bool_)
_MOST_COMPARED = 40
"""The entries of an IN that one look-up cannot find together."""
_MOST_TERMS = 8
_TABLES = "", "item", "cart", "param"


InHand = tuple[tuple[tuple[str, str], Content], ...]
"""The values of some names, each after `item`, `cart` or `param`."""
Params = tuple[tuple[str, str], ...]


@dataclass
class Work:
    """What one test of a condition does, which is the same whatever the data."""

    passes: int = 0
    """Over all the rows."""
    values: int = 0
    carts: int = 0
    """How often it goes through the cart, or a parameter's values."""
    numbers: set[str] = field(default_factory=set)
    """The parameters that it reads as one number."""
    searches: list[tuple[CatalogColumn, str]] = field(default_factory=list)
    pairs: list[tuple[CatalogColumn, CatalogColumn]] = field(default_factory=list)


class Context(NamedTuple):
    column: Callable[[str, Case], CatalogColumn]
    in_hand: Mapping[tuple[str, str], Content]
    seconds: int
    work: Work
    in_days: bool = False


class Condition:
    def __init__(self, tree: exp.Expr) -> None:
        self.tree, columns = tree, list(tree.find_all(exp.Column))
        self.names = frozenset(column.name for column in columns if not column.table)
        """What it reads of each item."""
        self.columns = {(each.name, _case_of(each)) for each in columns if not each.table}
        given = {(column.table.lower(), column.name) for column in columns if column.table}
        self._of_hand = {(table, name) for table, name in given if table != "param"}
        self.hand = frozenset(name for _, name in self._of_hand)
        """What it reads of the item or cart in hand."""
        self.looks_up = bool(given) and isinstance(tree, exp.EQ | exp.In)
        """Whether it asks for the items with a request's value, which are usually few."""
        self.timed = bool(tree.find(*_NOW, exp.CurrentDate))
        self.params = sorted(name for table, name in given if table == "param")

    @cached_property
    def terms(self) -> list["Condition"]:
        """Those that AND joins, so that each one's result is kept for as long as it holds."""
        joined = _joined(self.tree)
        return list(map(Condition, joined)) if 1 < len(joined) <= _MOST_TERMS else [self]

    @cached_property
    def work(self) -> Work:
        """Every part is reached whatever the data, so a trial on one empty row counts them all."""
        self.holds(Context(lambda name, case: CatalogColumn(name, case, 1), {}, 0, work := Work()))
        return work

    def in_hand(self, cart: Sequence[Listing | None]) -> InHand:
        """`cart` is oldest first, and its last is the item in hand."""
        return tuple(
            ((table, name), _values_in(cart[-1:] if table == "item" else cart, name))
            for table, name in self._of_hand
        )

    def given(self, params: Params) -> InHand:
        """The values of the parameters that it reads. Refuses a missing or an unfit one."""
        found = []
        for name in self.params:
            values = tuple(value for key, value in params if key == name and value)
            if not values:
                raise HeadraceError(f"a condition reads param.{name}; give it, as {name}:VALUE")
            if name in self.work.numbers and (len(values) > 1 or quantity(values[0]) is None):
                shown = ", ".join(values)[:80]
                raise HeadraceError(f"param.{name} is {shown!r}; give one number or date")
            found.append((("param", name), values))
        return tuple(found)

    def holds(self, context: Context) -> Bools:
        """By row, or one for all. As in SQL, a comparison with a missing value never holds."""
        with np.errstate(all="ignore"):
            return _where(self.tree, True, context)


@lru_cache(1024)
def parse(text: str) -> Condition:
    """Raises `HeadraceError` for anything but comparisons and plain functions."""
    tree = read_tree(text)
    for column in tree.find_all(exp.Column):
        if column.table.lower() not in _TABLES or column.db or not column.name:
            raise refusal("but only item., cart. or param. goes before a name", column.sql())
    if len(list(tree.find_all(exp.Like, exp.ILike, *_PATTERNS, *_CASES))) > MOST_SEARCHES:
        raise refusal(f"which searches text more than {MOST_SEARCHES} times", text)
    condition = Condition(tree)
    for term in condition.terms:
        _ = term.work  # The trial also finds every mistake.
    return condition


def _joined(node: exp.Expr) -> list[exp.Expr]:
    node = node.unnest()
    return _joined(node.left) + _joined(node.right) if isinstance(node, exp.And) else [node]


def _where(node: exp.Expr, truth: bool, context: Context) -> Bools:
    """The rows for which it is true, or false. For the others it is unknown."""
    context.work.passes += 1
    match node:
        case exp.Paren() | exp.Not():
            return _where(node.this, truth != isinstance(node, exp.Not), context)
        case exp.And() | exp.Or():
            both = operator.and_ if isinstance(node, exp.And) == truth else operator.or_
            return reduce(both, (_where(each, truth, context) for each in (node.left, node.right)))
        case exp.Between():
            low = exp.GTE(this=node.this.copy(), expression=node.args["low"].copy())
            high = exp.LTE(this=node.this.copy(), expression=node.args["high"].copy())
            return _where(exp.And(this=low, expression=high), truth, context)
    context = context._replace(in_days=_counts_days(node))
    if order := _ORDERS.get(type(node)):
        return np.atleast_1d(order[not truth](*_sides(node.this, node.expression, context)))
    holds, known = _comparison(node, context)
    negated = isinstance(node, exp.NEQ) or bool(node.args.get("negate"))
    return np.atleast_1d(known & (holds if truth != negated else ~holds))


Outcome = tuple[Bools, Bools]
"""Where it holds, and where it has the values that it needs."""


def _comparison(node: exp.Expr, context: Context) -> Outcome:
    match node:
        case exp.EQ() | exp.NEQ():
            return _equal(node.left, node.right, context)
        case exp.In() if node.expressions or node.args.get("field"):
            return _among(node.this.unnest(), node.expressions or [node.args["field"]], context)
        case exp.Is() if isinstance(node.expression, exp.Null):
            return ~_present(node.this, context), _EVERYWHERE
        case exp.Is() if isinstance(node.expression, exp.Boolean):
            return _where(node.this, node.expression.this, context), _EVERYWHERE
        case exp.Column() | exp.Coalesce():
            return _equal(node, exp.true(), context)
        case exp.Boolean():
            return np.array([node.this]), _EVERYWHERE
        case exp.Like() | exp.ILike():
            parts = {"%": ".*", "_": "."}
            pattern = "".join(parts.get(each) or _escaped(each) for each in _text(node.expression))
            # With no anchor beside a wildcard, the search can skip ahead to the first letters.
            pattern = f"^{pattern}$".removeprefix("^.*")
            pattern = pattern.removesuffix(".*$")
            flags = "(?si)" if isinstance(node, exp.ILike) else "(?s)"
            return _search(node.this, flags + pattern, context)
        case exp.Contains() | exp.StartsWith() | exp.EndsWith():
            pattern = _PATTERNS[type(node)].format(_escaped(_text(node.expression)))
            return _search(node.this, pattern, context)
    raise refusal("which is not a comparison, such as price < 20", node.sql())


def _constancy(node: exp.Expr) -> int:
    """0 for the catalogue's side of a comparison, 1 for the cart's and 2 for a plain value."""
    return min((bool(each.table) for each in node.find_all(exp.Column)), default=2)


def _equal(left: exp.Expr, right: exp.Expr, context: Context) -> Outcome:
    context.work.passes += 2
    left, right = sorted((left.unnest(), right.unnest()), key=_constancy)
    for one, other in (left, right), (right, left):
        if isinstance(one, exp.Coalesce):
            holds = known = ~_EVERYWHERE
            for choice in reversed(_choices(one)):
                outcome, chosen = _equal(choice, other, context), _present(choice, context)
                holds = chosen & outcome[0] | ~chosen & holds
                known = chosen & outcome[1] | ~chosen & known
            return holds, known
    if not (_is_text(left) and _is_text(right)):
        first, second = _sides(left, right, context)
        return np.equal(first, second), ~(np.isnan(first) | np.isnan(second))
    if _constancy(right):
        return _look_up(left, [right], context)
    own, others = _column(left, context), _column(right, context)
    context.work.pairs.append((own, others))
    return own.equals(others), (own.codes > 0) & (others.codes > 0)


def _among(subject: exp.Expr, others: list[exp.Expr], context: Context) -> Outcome:
    """As in SQL, one match is enough, and a miss is known only if no value is missing."""
    plain, rest = list[exp.Expr](), list[exp.Expr]()
    for each in others:
        is_plain = _is_text(subject) and isinstance(each, exp.Literal | exp.Boolean)
        (plain if is_plain else rest).append(each)
    if len(rest) > _MOST_COMPARED:
        raise refusal("but a long IN takes a name and plain values", subject.sql())
    outcomes = [_equal(subject, each, context) for each in rest]
    outcomes += [_look_up(subject, plain, context)] if plain else []
    holds = reduce(operator.or_, (holds for holds, _ in outcomes))
    return holds, holds | reduce(operator.and_, (known for _, known in outcomes))


def _look_up(subject: exp.Expr, others: list[exp.Expr], context: Context) -> Outcome:
    """`others` are the same for every row. Quoted text matches only as it is spelt."""
    column, values, numbers = _column(subject, context), set[Value](), []
    for other in others:
        content = _content(other, context)
        values.update(reading for value in content for reading in readings(spelt(value)))
        if isinstance(other, exp.Column) or other.is_number:
            numbers += [number_in(other.name, value) for value in content]
    holds = column.having(values, [each for each in numbers if each is not None and is_exact(each)])
    return holds, column.codes > 0 if values else ~_EVERYWHERE


def _is_text(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column | exp.Literal | exp.Boolean | exp.Lower | exp.Upper)


def _present(node: exp.Expr, context: Context) -> Bools:
    if isinstance(node := node.unnest(), exp.Coalesce):
        return reduce(operator.or_, (_present(each, context) for each in _choices(node)))
    if _is_text(node):
        return _column(node, context).codes > 0
    return np.atleast_1d(~np.isnan(_number(node, context)))


def _choices(node: exp.Coalesce) -> list[exp.Expr]:
    """Its arguments up to the first plain value, which is never missing."""
    choices: list[exp.Expr] = list(node.iter_expressions())
    plain = (at for at, each in enumerate(choices) if isinstance(each, exp.Literal))
    return choices[: next(plain, len(choices)) + 1]


def _search(subject: exp.Expr, pattern: str, context: Context) -> Outcome:
    column = _column(subject, context)
    context.work.searches.append((column, pattern))
    return column.matching(pattern), column.codes > 0


def _escaped(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def _text(node: exp.Expr) -> str:
    if not node.is_string or len(node.name) > 200:
        raise refusal("where text of up to 200 characters in single quotes is needed", node.sql())
    return node.name.encode(errors="replace").decode()


def _case_of(name: exp.Column) -> Case:
    return _CASES.get(type(name.parent))


def _column(node: exp.Expr, context: Context) -> CatalogColumn:
    """What is the same for every item, such as the item in hand, is a column of one row."""
    context.work.passes += 1
    name = node.this if type(node := node.unnest()) in _CASES else node
    if isinstance(name, exp.Column) and not name.table:
        return context.column(name.name, _case_of(name))
    column = CatalogColumn(name.name if isinstance(name, exp.Column) else "", None, 1)
    column.write([0], [_content(node, context)])
    return column


def _content(node: exp.Expr, context: Context) -> Content:
    """The values of something that is the same for every item."""
    context.work.values += 1
    if case := _CASES.get(type(node)):
        return tuple(case(spelt(value)) for value in _content(node.this, context))
    match node:
        case exp.Column() if node.table:
            context.work.carts += node.table.lower() != "item"
            return context.in_hand.get((node.table.lower(), node.name), ())
        case exp.Literal():
            return (node.name.encode(errors="replace").decode(),)
        case exp.Boolean():
            cases = str.lower, str.title, str.upper
            return *(case(word) for word in _TRUTHS[node.this] for case in cases), f"{node.this:d}"
    raise refusal("where a name is needed", node.sql())


def _values_in(listings: Sequence[Listing | None], name: str) -> Content:
    contents = (value_of(listing, name) for listing in listings)
    return tuple(value for each in contents if each is not None for value in attribute_values(each))


def _counts_days(comparison: exp.Expr) -> bool:
    """As in SQL, numbers beside a date are days: `current_date - 7` is a week ago."""
    found = list(comparison.find_all(exp.CurrentDate, exp.Literal, *_NOW))
    dated = any(isinstance(each, exp.CurrentDate) or _DATE.fullmatch(each.name) for each in found)
    return dated and not any(isinstance(each, _NOW) for each in found)


def _sides(left: exp.Expr, right: exp.Expr, context: Context) -> list[Doubles | float]:
    sides = [_number(left, context), _number(right, context)]
    # An hour is no exact fraction of a day, so sums of days are rounded to about a millisecond.
    return [np.round(side, 8) for side in sides] if context.in_days else sides


def _in_unit(number: Doubles | float, context: Context) -> Doubles | float:
    """A time is stored as Unix seconds, which are far more than any count of days."""
    if not context.in_days:
        return number
    context.work.passes += 4
    return np.where(np.abs(number) < _DAY, number, number / _DAY)


def _number(node: exp.Expr, context: Context) -> Doubles | float:
    """NaN where it is missing. A time is its Unix seconds, or its days beside a date."""
    context.work.passes += 1
    kind, arguments = type(node), list(node.iter_expressions())
    if kind in _ARITHMETIC:
        return np.asarray(
            _ARITHMETIC[kind](_number(node.this, context), _number(node.expression, context))
        )
    if kind in _OF_ONE and len(arguments) == 1:
        return np.asarray(_OF_ONE[kind](_number(node.this, context)))
    if kind in _OF_CART and isinstance(node.this, exp.Column) and node.this.table:
        if len(arguments) > 1:
            raise refusal("but it takes one name, as in max(cart.price)", node.sql())
        found = [each for each in map(quantity, _content(node.this, context)) if each is not None]
        return _in_unit(float(_OF_CART[kind](found)), context) if found else np.nan
    match node:
        case exp.Paren():
            return _number(node.this, context)
        case exp.Column() if node.table.lower() == "cart":
            raise refusal("but a cart has several; use min, max, sum or avg of it", node.sql())
        case exp.Column() if node.table:
            if node.table.lower() == "param":
                context.work.numbers.add(node.name)
            values = _content(node, context)
            one = number_in(node.name, values[0]) if len(values) == 1 else None
            return np.nan if one is None else _in_unit(one, context)
        case exp.Column():
            return _in_unit(_column(node, context).numbers, context)
        case exp.Literal() if (number := quantity(node.name)) is not None:
            return _in_unit(number, context)
        case exp.Coalesce():
            numbers = (_number(each, context) for each in _choices(node))
            return reduce(lambda first, then: np.where(np.isnan(first), then, first), numbers)
        case exp.Anonymous() | exp.CurrentTimestamp() if not arguments:
            return context.seconds
        case exp.CurrentDate():
            return _in_unit(context.seconds - context.seconds % _DAY, context)
        case exp.Interval():
            unit, count = node.text("unit").lower().removesuffix("s"), quantity(node.name)
            if unit not in _SECONDS or count is None:
                raise refusal(f"but give one number and one of {', '.join(_SECONDS)}", node.sql())
            return count * _SECONDS[unit] / (_DAY if context.in_days else 1)
        case exp.Null():
            raise refusal("which nothing equals; write IS NULL or IS NOT NULL", "NULL")
    raise refusal("where a number or a date such as '2027-03-01' is needed", node.sql())
