"""Protobuf in Confluent's wire format: the place of a message in its file, then the message."""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from operator import attrgetter
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from headrace.events.cells.values import Invalid, shown
from headrace.events.formats.avro import Cursor, decimal, moment

BUILT_IN = ("confluent/", "google/protobuf/", "google/type/")
"""Imports that serializers do not register."""
_GOOGLE_FILE = re.compile(r"google/(protobuf|type)/(\w+)\.proto")
_CONFLUENT_FILES = {
    "confluent/meta.proto": "",  # It declares only options, which do not change how data is read.
    "confluent/type/decimal.proto": """package: "confluent.type" syntax: "proto3" message_type {
        name: "Decimal"
        field { name: "value" number: 1 type: TYPE_BYTES }
        field { name: "scale" number: 3 type: TYPE_INT32 }
    }""",
    "confluent/types/decimal.proto": 'dependency: "confluent/type/decimal.proto"',
    "confluent/type/variant.proto": """package: "confluent.type" syntax: "proto3" message_type {
        name: "Variant"
        field { name: "metadata" number: 1 type: TYPE_BYTES }
        field { name: "value" number: 2 type: TYPE_BYTES }
    }""",
}

_MOST_MEMORY = 256 << 20
_FIELD_MEMORY = 8
"""Two bytes make an empty message, which takes memory for every field that it could have. This is
that memory for each byte of the record and each field."""
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")

Convert = Callable[[Any], Any]

_SINGLE_VALUES: dict[str, Convert] = {
    **{f"google.protobuf.{kind}Value": attrgetter("value") for kind in _WRAPPERS},
    "google.protobuf.Timestamp": lambda time: moment(time.seconds * 10**9 + time.nanos, 10**9),
    "google.type.Money": lambda money: money.units + Decimal(money.nanos) / 10**9,
    "confluent.type.Decimal": lambda number: decimal(number.value, number.scale),
}
_JSON_PARTS = ("google.protobuf.Struct", "google.protobuf.ListValue", "google.protobuf.Value")


class ProtobufReader:
    """Reads the messages of one file as records.

    proto3 writes nothing for a plain field at its default. Such a `false` or first enum value is
    real. Such a 0 is absent unless `keep_zeros`: an event's user 0 would merge strangers, and its
    time would be 1970, but a catalogue's stock of 0 is real.
    """

    def __init__(self, file: str, imports: Mapping[str, str], keep_zeros: bool) -> None:
        """Files are descriptors in base64. Each import follows those that it imports."""
        self._pool: Any = DescriptorPool()
        self._file, self._keep_zeros = _descriptor(file), keep_zeros
        for name, text in imports.items():
            self._add(name, _descriptor(text))
        self._add("headrace/record.proto", self._file)
        self._messages: dict[tuple[int, ...], tuple[Any, Convert]] = {}
        self._converters: dict[str, Convert] = {}
        self._widest = 1
        """The most fields of any message that lies inside another."""

    def read(self, body: bytes) -> Any:
        place, start = _place(body)
        message, convert = self._messages.get(place) or self._find(place)
        if len(body) > (most := _MOST_MEMORY // (_FIELD_MEMORY * self._widest)):
            raise Invalid(f"with messages of {self._widest} fields it may have {most:,} bytes")
        try:
            return convert(message.FromString(body[start:]))
        except (DecodeError, UnicodeDecodeError) as error:
            raise Invalid(str(error)[:120]) from None

    def _add(self, name: str, file: Any) -> None:
        for imported in file.dependency:
            if imported.startswith(BUILT_IN):
                self._add(imported, _built_in(imported))
        file.name = name
        self._pool.Add(file)  # Adding the same file again does nothing.

    def _find(self, place: tuple[int, ...]) -> tuple[Any, Convert]:
        name, messages = self._file.package, self._file.message_type
        for index in place:
            if index >= len(messages):
                raise Invalid(f"the schema has no message at {list(place)}")
            name, messages = f"{name}.{messages[index].name}", messages[index].nested_type
        kind = self._pool.FindMessageTypeByName(name.lstrip("."))
        self._messages[place] = GetMessageClass(kind), self._message(kind)
        return self._messages[place]

    def _message(self, kind: Any) -> Convert:
        if known := _SINGLE_VALUES.get(kind.full_name) or self._converters.get(kind.full_name):
            return known
        fields: dict[int, tuple[str, Convert | None]] = {}
        defaults: dict[str, Any] = {}

        def as_record(message: Any) -> dict[str, Any]:
            record = defaults.copy()
            for field, content in message.ListFields():
                if not field.is_extension:
                    name, convert = fields[field.number]
                    record[name] = convert(content) if convert else content
            return record

        def as_only_field(message: Any) -> Any:
            return next(iter(as_record(message).values()), None)

        # Noted before its fields, since a message may hold itself.
        whole = as_only_field if kind.full_name in _JSON_PARTS else as_record
        self._converters[kind.full_name] = whole
        for field in kind.fields:
            fields[field.number] = field.name, (convert := self._field(field))
            if self._has_default(field):
                default = field.default_value
                defaults[field.name] = convert(default) if convert else default
        return whole

    def _has_default(self, field: Any) -> bool:
        if field.has_presence or field.is_repeated:
            return bool(field.has_default_value)  # proto2 may declare one.
        if field.type in (field.TYPE_BOOL, field.TYPE_ENUM):
            return True
        return self._keep_zeros and field.default_value == 0

    def _field(self, field: Any) -> Convert | None:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        convert = self._value(field.message_type.fields_by_name["value"] if is_map else field)
        if not field.is_repeated:
            return convert
        each = convert or (lambda content: content)
        if is_map:
            return lambda pairs: {str(key): each(pairs[key]) for key in pairs}
        return lambda contents: list(map(each, contents))

    def _value(self, field: Any) -> Convert | None:
        if field.message_type:
            self._widest = max(self._widest, len(field.message_type.fields))
            return self._message(field.message_type)
        if field.enum_type:
            names = _enum_names(field.enum_type)
            return lambda number: names.get(number, number)
        return None


def _descriptor(text: str) -> Any:
    try:
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    except (ValueError, DecodeError):
        raise Invalid(
            "the registry gave no compiled Protobuf; it must support format=serialized"
        ) from None


def _built_in(name: str) -> Any:
    if google := _GOOGLE_FILE.fullmatch(name):
        module = import_module(f"google.{google[1]}.{google[2]}_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    if name not in _CONFLUENT_FILES:
        raise Invalid(f"it imports {shown(name)}, which is unknown")
    return text_format.Parse(_CONFLUENT_FILES[name], FileDescriptorProto())


def _enum_names(enum: Any) -> dict[int, str | None]:
    """Protobuf's style has `EventType` hold `EVENT_TYPE_VIEW`, and `_UNSPECIFIED` for no value."""
    prefix = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", enum.name).upper() + "_"
    names = {value.number: value.name.removeprefix(prefix) for value in reversed(enum.values)}
    if names.get(0, "").endswith(("UNSPECIFIED", "UNKNOWN")) or enum.name == "NullValue":
        names[0] = None
    return names


def _place(body: bytes) -> tuple[tuple[int, ...], int]:
    """A count and as many indexes, as zigzag varints, and where they end.

    A count of 0 stands for the first message of the file.
    """
    cursor = Cursor(body[:256])  # Avro writes its numbers in the same way.
    with suppress(IndexError, Invalid):
        count = cursor.long()
        place = tuple([cursor.long() for _ in range(count)]) or (0,)
        if min(count, *place) >= 0:
            return place, cursor.at
    raise Invalid("it does not start with the indexes of a message")
