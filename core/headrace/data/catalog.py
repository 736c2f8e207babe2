"""A site's items."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import takewhile

import msgspec

Attribute = str | float | bool | tuple[str, ...]

_GROUP_MARK = "\0group"
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
"""Chinese and Japanese have no spaces, so there a character is a word."""


class Listing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One item of the catalogue."""

    item: str
    title: str = ""
    categories: tuple[str, ...] = ()
    attributes: dict[str, Attribute] = {}
    group: str | None = None
    """The items of a group are variants of one product, such as the sizes of one shirt."""
    expires: float | None = None
    """In Unix seconds. From then on the item is hidden."""
    hidden: bool = False
    available_from: float | None = None
    """In Unix seconds. Until then the item is hidden."""
    embedding: bytes = b""
    """Little-endian 32-bit floats. Any sequence of numbers may be given for them."""
    removed: bool = False
    """The item was removed while it was withheld. It stays out of lists until it is added again."""
    recalled: bool = False
    """Its whole product is hidden, whatever a feed says, until the recall is lifted."""

    def __post_init__(self) -> None:
        if not isinstance(self.embedding, bytes):
            packed = struct.pack(f"<{len(self.embedding)}f", *self.embedding)
            msgspec.structs.force_setattr(self, "embedding", packed)

    @property
    def is_hidden(self) -> bool:
        return self.hidden or self.removed or self.recalled

    def is_withheld(self, seconds: float) -> bool:
        """Whether it is hidden or yet to be published, so that only the site may know of it."""
        return self.is_hidden or (self.available_from or 0) > seconds

    def emptied(self, seconds: float) -> "Listing":
        """Only its hiding, recall and embargo. They last until a write says otherwise."""
        embargo = self.available_from if (self.available_from or 0) > seconds else None
        return Listing(
            self.item, hidden=self.hidden, recalled=self.recalled, available_from=embargo
        )

    def after_removal(self, seconds: float) -> "Listing | None":
        rest = self.emptied(seconds)
        return msgspec.structs.replace(rest, removed=True) if rest.is_withheld(seconds) else None


class Catalog:
    """It remembers the order of its changes, so that an engine can take in only the new ones."""

    def __init__(self) -> None:
        self.version = 0
        """Rises with every change."""
        self._listings: dict[str, Listing] = {}
        self._changed_at: dict[str, int] = {}
        self._groups: dict[str, set[str]] = {}

    def __len__(self) -> int:
        return len(self._listings)

    def __iter__(self) -> Iterator[Listing]:
        return iter(self._listings.values())

    def get(self, item: str) -> Listing | None:
        return self._listings.get(item)

    def update(self, listings: Iterable[Listing], removed: Iterable[str] = ()) -> None:
        """Each listing replaces its item's earlier one. Then the `removed` items go."""
        for listing in listings:
            if self._listings.get(listing.item) != listing:
                self._leave_group(listing.item)
                self._listings[listing.item] = listing
                if listing.group:
                    self._groups.setdefault(listing.group, set()).add(listing.item)
                self._note(listing.item)
        for item in removed:
            self._leave_group(item)
            if self._listings.pop(item, None):
                self._note(item)

    def changed_since(self, version: int) -> list[str]:
        """The items that were written or removed after `version`, oldest change first."""
        changed = self._changed_at
        return list(takewhile(lambda item: changed[item] > version, reversed(changed)))[::-1]

    @property
    def has_groups(self) -> bool:
        return bool(self._groups)

    def product_of(self, item: str) -> str:
        listing = self.get(item)
        return self._product_name(listing.group) if listing and listing.group else item

    def variants_of(self, product: str) -> list[Listing]:
        group = product.removesuffix(_GROUP_MARK)
        items = self._groups.get(group, ()) if self._product_name(group) == product else ()
        return [self._listings[item] for item in sorted(items)]

    def products_near(self, names: Iterable[str]) -> list[str]:
        """The products that a change to the items or products of these names may have changed."""
        found: dict[str, None] = {}
        for name in names:
            found[self.product_of(name)] = None
            if name in self._groups:  # The group's product may have got another name.
                found[self._product_name(name)] = found[name + _GROUP_MARK] = None
        return list(found)

    def _product_name(self, group: str) -> str:
        """The group's own name, so that events which name the product meet its variants'.

        Groups and items may be numbered apart, so that name can be the id of another's variant.
        """
        own = self.get(group)
        return group + _GROUP_MARK if own and own.group not in (None, group) else group

    def _leave_group(self, item: str) -> None:
        if (old := self.get(item)) and old.group:
            self._groups[old.group].remove(item)
            if not self._groups[old.group]:
                del self._groups[old.group]

    def _note(self, item: str) -> None:
        self.version += 1
        self._changed_at.pop(item, None)
        self._changed_at[item] = self.version


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def attribute_values(value: Attribute) -> tuple[str | float, ...]:
    if isinstance(value, bool):
        return (str(value).lower(),)
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def attribute_of(listing: Listing, name: str, spellings: Iterable[str] = ()) -> Attribute | None:
    """Letter case matters only between two names that differ in nothing else.

    A caller who knows the name's `spellings` saves a search of the item's attributes.
    """
    attributes, lower = listing.attributes, name.lower()
    if name in attributes:
        return attributes[name]
    for other in spellings or attributes:
        if other.lower() == lower and other in attributes:
            return attributes[other]
    return None


def number_of(listing: Listing | None, attribute: str) -> float:
    """0 if the attribute is no finite number. A CSV file's numbers are text."""
    try:
        number = float(attribute_of(listing, attribute) or 0) if listing else 0  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return 0
    return number if math.isfinite(number) else 0


def quantity(value: object) -> float | None:
    """The finite number that a value is or spells. An ISO date or time gives its Unix seconds.

    >>> quantity("19.90"), quantity("1970-01-02"), quantity("blue")
    (19.9, 86400.0, None)
    """
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        try:
            time = datetime.fromisoformat(str(value))
        except ValueError:
            return None
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return number if math.isfinite(number) else None
