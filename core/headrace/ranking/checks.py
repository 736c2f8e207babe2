"""Finding the mistakes in a site's placements before they are stored."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from headrace.conditions.condition import parse
from headrace.data.catalog import quantity
from headrace.errors import HeadraceError
from headrace.placements.built_in import placement_named, window_days
from headrace.placements.definition import Boost, Pin, SitePlacement, SitePlacements
from headrace.ranking.filters import CatalogIndex
from headrace.ranking.rules import Site

_EARLIEST, _LATEST = 1e8, 1e11
"""Outside them, a number is a date's digits or milliseconds."""


def check_condition(catalog: CatalogIndex, text: str) -> None:
    condition = parse(text)
    catalog.check_names(condition.names | condition.hand)


def check_placements(site: Site, placements: SitePlacements, changed: Iterable[str]) -> None:
    for name in changed:
        if name in placements:
            with _within(f"placement {name!r}"):
                _check(site, placements[name])
    for name, placement in placements.items():
        with _within(f"placement {name!r}"), _within("variants"):
            _check_variants(name, placement, placements)


def _check(site: Site, placement: SitePlacement) -> None:
    with _within("base"):
        placement_named(placement.base)
    if placement.window is not None:
        window_days(placement.window)
    with _within("fields"):
        site.catalog.check_names(placement.fields)
    if placement.filter:
        with _within("filter"):
            check_condition(site.catalog, placement.filter)
    for at, boost in enumerate(placement.boosts):
        with _within(f"boosts[{at}]"):
            check_condition(site.catalog, boost.where)
            _span(boost)
    for at, pin in enumerate(placement.pins):
        with _within(f"pins[{at}]"):
            _check_pin(site, pin, placement.pins[:at])


def _check_pin(site: Site, pin: Pin, earlier: Iterable[Pin]) -> None:
    if site.items.rows_of([pin.item])[0] < 0:
        raise HeadraceError(f"no item has the id {pin.item[:80]!r}; add it to the catalogue first")
    start, end = _span(pin)
    for other in earlier:
        other_start, other_end = _span(other)
        clashes = other.item == pin.item or other.position == pin.position
        if clashes and max(start, other_start) < min(end, other_end):
            raise HeadraceError("an earlier pin has its item or its position at the same time")


def _span(rule: Boost | Pin) -> tuple[float, float]:
    span = [_EARLIEST, _LATEST]
    for at, time in enumerate((rule.start, rule.end)):
        if time is not None:
            span[at] = quantity(time) or 0
            if not _EARLIEST < span[at] < _LATEST:
                raise HeadraceError(f"{str(time)[:80]!r} is no time; write 2027-03-01T09:00+01:00")
    if span[0] >= span[1]:
        raise HeadraceError("its end is not after its start")
    return span[0], span[1]


def _check_variants(name: str, placement: SitePlacement, placements: SitePlacements) -> None:
    names = [variant.placement for variant in placement.variants]
    if len({name, *names}) <= len(names):
        raise HeadraceError("each must be another placement, named once")
    if sum(variant.share for variant in placement.variants) > 1 + 1e-9:
        raise HeadraceError("the shares add up to more than 1")
    if [variant.share for variant in placement.variants] == [1]:
        raise HeadraceError("one with every user leaves nobody to compare them with")
    for other in names:
        if other not in placements:
            placement_named(other, placements)
        elif placements[other].variants:
            raise HeadraceError(f"{other!r} has variants of its own; end that experiment first")
        elif placement.public and not placements[other].public:
            raise HeadraceError(f'visitors would get {other!r}, so set "public": true on it too')


@contextmanager
def _within(part: str) -> Iterator[None]:
    try:
        yield
    except HeadraceError as error:
        raise HeadraceError(f"{part}: {error}") from None
