"""What a placement inherits when its base is another of the site's placements."""

from functools import reduce

from msgspec.structs import replace

from headrace.errors import HeadraceError
from headrace.placements.built_in import PLACEMENTS
from headrace.placements.definition import MOST_BOOSTS, MOST_PINS, SitePlacement, SitePlacements


def lineage(name: str, placements: SitePlacements) -> list[str]:
    """The name, its base, that one's base and so on, for as long as they are the site's own."""
    names: list[str] = []
    while name in placements:
        if name in names:
            raise HeadraceError(f"the bases form a cycle, {' -> '.join([*names, name])}; break it")
        names.append(name)
        if (name := placements[name].base) in PLACEMENTS:
            break
    return names


def with_inherited(name: str, placements: SitePlacements) -> SitePlacement:
    """All the rules of a placement, over a built-in base. A built-in placement has none."""
    line = [placements[each] for each in reversed(lineage(name, placements))]
    return reduce(_extended, line) if line else SitePlacement(name)


def _extended(base: SitePlacement, heir: SitePlacement) -> SitePlacement:
    """Filters, boosts and pins add up. For the other settings, the heir's come first."""
    filters = [each for each in (base.filter, heir.filter) if each]
    pinned = {pin.item for pin in heir.pins}
    # The base's author knew nothing of the heir's filter, so their pins may not skip it.
    pins = [replace(pin, always=pin.always and not heir.filter) for pin in base.pins]
    whole = replace(
        heir,
        base=base.base,
        filter="({}) AND ({})".format(*filters) if len(filters) > 1 else "".join(filters),
        boosts=(*(each for each in base.boosts if each not in heir.boosts), *heir.boosts),
        pins=(*heir.pins, *(pin for pin in pins if pin.item not in pinned)),
        seen=heir.seen or base.seen,
        window=heir.window or base.window,
        per_category=heir.per_category or base.per_category,
        fields=heir.fields or base.fields,
    )
    if len(whole.boosts) > MOST_BOOSTS or len(whole.pins) > MOST_PINS:
        raise HeadraceError(
            f"with those of its base {heir.base!r}, a placement has over {MOST_BOOSTS} boosts or "
            f"{MOST_PINS} pins; remove some"
        )
    return whole
