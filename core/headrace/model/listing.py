"""What a site says about an item."""

import msgspec

Attribute = str | float | bool | tuple[str, ...]


class Listing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One item of the catalogue."""

    item: str
    title: str = ""
    categories: tuple[str, ...] = ()
    attributes: dict[str, Attribute] = {}
    group: str | None = None
    """A list holds one item of a group, such as the sizes of one shirt."""
    expires: float | None = None
    """In Unix seconds. From then on the item is hidden."""
    hidden: bool = False
