"""The products of a Google Merchant feed in RSS or Atom, a bounded part at a time."""

from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from headrace.errors import HeadraceError
from headrace.events.cells.values import MAX_RECORD_BYTES

_GOOGLE = "base.google.com/ns/1.0"
_ROOTS = ("rss", "feed", "RDF")
_PRODUCTS = ("item", "entry")
_STEP_BYTES = 1 << 16
_ALWAYS = dict.fromkeys(("id", "sale_price", "sale_price_effective_date", "expiration_date"), "")
"""A feed leaves out a sale or an expiry that is over, and that must clear the stored one."""

Product = tuple[int, dict[str, Any]]
"""Its line, and its elements by name. One that is repeated is a list."""


def feed_products(source: object, file: IO[bytes], encoding: str | None) -> Iterator[Product]:
    feed, size = _Feed(source, encoding), 0
    try:
        while part := file.read(_STEP_BYTES):
            feed.parser.Parse(part if size else part.lstrip())
            size += len(part)
            if size - feed.taken_bytes > MAX_RECORD_BYTES:
                raise feed.refusal(f"XML with no whole product in {MAX_RECORD_BYTES >> 20} MB")
            yield from feed.products
            feed.products.clear()
        feed.parser.Parse(b"", True)
        yield from feed.products
        feed.check_is_googles()
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise HeadraceError(
            f"{source} is XML that is damaged, cut short or in need of --encoding: {error}"
        ) from None


class _Feed:
    def __init__(self, source: object, encoding: str | None) -> None:
        self._source = source
        self.products: list[Product] = []
        self.taken_bytes = 0
        self._is_googles = False
        self._open: list[str] = []
        self._depth = 0
        """The depth of the open product's element, or 0 outside a product."""
        self._line = 0
        self._elements: dict[bool, dict[str, list[str]]] = {}
        """By whether they are in Google's namespace."""
        self._text: list[str] = []
        self.parser = expat.ParserCreate(encoding, namespace_separator=" ")
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype
        self.parser.StartNamespaceDeclHandler = self._note_namespace
        self.parser.StartElementHandler = self._start
        self.parser.CharacterDataHandler = self._text.append
        self.parser.EndElementHandler = self._end

    def refusal(self, what: str) -> HeadraceError:
        return HeadraceError(f"{self._source} is {what}, not a Google Merchant feed")

    def check_is_googles(self) -> None:
        if not self._is_googles:
            raise self.refusal(f"RSS or Atom without the namespace http://{_GOOGLE}")

    def _refuse_doctype(self, name: str, *_: object) -> None:
        """Only a DOCTYPE can declare entities, which could fill memory or read other files."""
        raise self.refusal(f"XML with the DOCTYPE {name[:40]}")

    def _note_namespace(self, _: str | None, address: str | None) -> None:
        self._is_googles |= _GOOGLE in (address or "")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(" ")[2]
        if not self._open and name not in _ROOTS:
            raise self.refusal(f"XML that begins <{name[:40]}>")
        self._open.append(name)
        if name in _PRODUCTS and not self._depth:
            self._depth, self._line = len(self._open), self.parser.CurrentLineNumber
            self._elements = {False: {}, True: {}}
        elif not self._depth or len(self._open) == self._depth + 1:
            self._text.clear()
            if name == "link" and attributes.get("rel", "alternate") == "alternate":
                self._text.append(attributes.get("href", ""))

    def _end(self, tag: str) -> None:
        name = self._open.pop()
        if self._depth and len(self._open) == self._depth:
            texts = self._elements[_GOOGLE in tag].setdefault(name, [])
            texts += filter(None, ["".join(self._text).strip()])
        elif self._depth and len(self._open) > self._depth:
            if name == "content":  # As in <g:structured_title>.
                self._elements[True][self._open[-1]] = ["".join(self._text).strip()]
            self._text.clear()  # The price inside <g:shipping> is not the product's.
        elif self._depth:
            self.check_is_googles()
            elements = (self._elements[False] | self._elements[True]).items()
            record = {name: texts if texts[1:] else "".join(texts) for name, texts in elements}
            self.products.append((self._line, _ALWAYS | record))
            self._depth, self.taken_bytes = 0, self.parser.CurrentByteIndex
