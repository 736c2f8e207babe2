"""What the catalogue says of one product and of each of its variants."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from headrace.arrays import name_key
from headrace.data.catalog import Attribute, Catalog, Listing, number_of

OPTIONS = 4
"""How many of the attributes that tell a variant from its siblings are kept."""
_NO_OPTION = re.compile(
    "price|cost|margin|stock|quantity|qty|inventory|availab|image|url|link|sku|gtin|barcode|date",
    re.IGNORECASE,
)
"""These differ between variants too, but nobody has a usual one."""


class Product(NamedTuple):
    name: str
    listing: Listing | None
    """What its variants have in common, at the lowest price. None if the catalogue lacks it."""
    variants: list[Listing]
    """Each with what it takes from the product's own listing. Empty for an item with no group."""
    options: list[list[int]]
    """For each variant, the hashes of its options such as its size. A size's hash is odd."""

    @property
    def ids(self) -> list[str]:
        """Its name, unless a variant has that id, and then its variants."""
        ids = [each.item for each in self.variants]
        return ids if self.name in ids else [self.name, *ids]


def product_named(catalog: Catalog, name: str) -> Product:
    own, variants = catalog.get(name), catalog.variants_of(name)
    if not variants:
        return Product(name, own, [], [])
    if parent := own if own and not own.group else None:
        variants = [_under(parent, each) for each in variants]
    if (parent and parent.recalled) or any(each.recalled for each in variants):
        variants = [replace(each, recalled=True) for each in variants]  # Also those added since.
    first = variants[0]
    common = {
        key: value
        for key, value in first.attributes.items()
        if all(each.attributes.get(key) == value for each in variants)
    }
    prices = [price for each in variants if (price := number_of(each, "price"))]
    starts = [each.available_from or 0 for each in variants if not each.hidden]
    listing = replace(
        first,
        item=name,
        title=(parent and parent.title) or first.title,
        attributes=common | {"price": min(prices)} if prices else common,
        group=None,
        hidden=not starts,
        available_from=min(starts, default=0) or None,
        expires=None,
    )
    return Product(name, listing, variants, [_options(each, common) for each in variants])


def _under(parent: Listing, variant: Listing) -> Listing:
    """It takes what it leaves out from its product's own listing, and is withheld with it."""
    both = variant, parent
    return replace(
        variant,
        title=variant.title or parent.title,
        categories=variant.categories or parent.categories,
        attributes=parent.attributes | variant.attributes,
        embedding=variant.embedding or parent.embedding,
        hidden=variant.hidden or parent.hidden or parent.removed,
        available_from=max(each.available_from or 0 for each in both) or None,
        expires=min((each.expires for each in both if each.expires is not None), default=None),
    )


def _options(variant: Listing, common: dict[str, Attribute]) -> list[int]:
    differing = (pair for pair in variant.attributes.items() if pair[0] not in common)
    found = sorted(filter(None, (_option(name, str(value)) for name, value in differing)))
    return [*sorted(found, key=lambda key: ~key & 1), *[0] * OPTIONS][:OPTIONS]


@lru_cache(maxsize=4096)
def _option(name: str, value: str) -> int:
    if _NO_OPTION.search(name):
        return 0
    return name_key(f"{name}={value}".casefold()) & ~1 | ("size" in name.lower())
