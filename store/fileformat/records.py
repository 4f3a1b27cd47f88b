"""SQLite's varints and records, and the order in which it sorts them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import total_ordering
from typing import Any


class Text(bytes):
    """A text value in the store's encoding. It stays bytes, because it need not be valid."""

    __slots__ = ()


Value = None | int | float | bytes
Key = Any
"""A rowid, or a tuple that sorts as the record does."""
Order = Callable[[Sequence[Value]], Key]

# Storage classes, as bits, so that a column's allowed classes are one mask.
NULL, INTEGER, REAL, TEXT, BLOB = 1, 2, 4, 8, 16
ANY = NULL | INTEGER | REAL | TEXT | BLOB
MOST_COLUMNS = 2000
_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
_CLASSES = (NULL, *[INTEGER] * 6, REAL, INTEGER, INTEGER)
_PLAIN_TYPES = frozenset(range(128)) - {10, 11}
_RANKS = {type(None): 0, Text: 2, bytes: 3}  # Numbers have rank 1.
_DOUBLE = struct.Struct(">d")


def varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """The value, and the offset after it. Raises IndexError at the end of the data."""
    if (value := data[at]) < 128:
        return value, at + 1
    if (second := data[at + 1]) < 128:
        return (value & 127) << 7 | second, at + 2
    value = (value & 127) << 7 | second & 127
    if (third := data[at + 2]) < 128:
        return value << 7 | third, at + 3
    for end in range(at + 3, at + 9):
        byte = data[end - 1]
        if byte < 128:
            return value << 7 | byte, end
        value = value << 7 | byte & 127
    value = value << 8 | data[at + 8]
    return value - (value >> 63 << 64), at + 9


def to_varint(value: int) -> bytes:
    if 2**14 <= value < 2**21:  # Most rowids.
        return (value << 2 & 0x7F0000 | value << 1 & 0x7F00 | value & 0x7F | 0x808000).to_bytes(3)
    value &= 2**64 - 1
    if value >> 56:
        return bytes([*(value >> shift & 127 | 128 for shift in range(57, 7, -7)), value & 255])
    spelled = [value & 127]
    while value := value >> 7:
        spelled.append(value & 127 | 128)
    return bytes(reversed(spelled))


def size_of(serial_type: int) -> int:
    return _SIZES[serial_type] if serial_type < 10 else (serial_type - 12) >> 1


def class_of(serial_type: int) -> int:
    return _CLASSES[serial_type] if serial_type < 10 else TEXT if serial_type & 1 else BLOB


def read_header(data: bytes, start: int = 0) -> tuple[list[int], int, int] | None:
    """A record's serial types, the size of its header and its whole size, if it has one."""
    try:
        length, at = data[start], start + 1
        if length > 127:
            length, at = varint(data, start)
        end, total, types = start + length, length, []
        if not 1 < length <= 3 * MOST_COLUMNS:
            return None
        while at < end:
            serial_type = data[at]
            if serial_type < 128:
                at += 1
            else:
                serial_type, at = varint(data, at)
            if serial_type > 11:
                total += (serial_type - 12) >> 1
            elif 0 <= serial_type < 10:
                total += _SIZES[serial_type]
            else:
                return None
            types.append(serial_type)
    except IndexError:
        return None
    return (types, length, total) if at == end and types else None


def decode(payload: bytes, limit: int = MOST_COLUMNS) -> list[Value]:
    """The first values of a record. Of a payload that ends early, as much as is there."""
    types: Sequence[int] = payload[1 : min(payload[0], limit + 1)] if payload else b""
    # Most keys have one-byte types, which need no parsing.
    if (
        limit < MOST_COLUMNS
        and types
        and (at := payload[0]) < 128
        and _PLAIN_TYPES.issuperset(types)
    ):
        return _values(payload, types, at)
    header = read_header(payload)
    return _values(payload, header[0][:limit], header[1]) if header else []


def _values(payload: bytes, types: Sequence[int], at: int) -> list[Value]:
    values: list[Value] = []
    for serial_type in types:
        if serial_type > 11:
            end = at + ((serial_type - 12) >> 1)
            values.append(Text(payload[at:end]) if serial_type & 1 else payload[at:end])
            if end > len(payload):
                break
        elif (end := at + _SIZES[serial_type]) > len(payload):
            break
        elif serial_type == 7:
            number = _DOUBLE.unpack_from(payload, at)[0]
            values.append(number if number == number else None)  # SQLite reads NaN as NULL.
        elif end > at:
            values.append(int.from_bytes(payload[at:end], signed=True))
        else:
            values.append(serial_type - 8 if serial_type else None)
        at = end
    return values


def encode(values: Sequence[Text | int | None]) -> bytes:
    """A short record, such as a row of the schema."""
    types, body = b"", b""
    for value in values:
        if value is None:
            types += b"\0"
        elif isinstance(value, int):
            types, body = types + b"\4", body + value.to_bytes(4)
        else:
            types, body = types + to_varint(13 + 2 * len(value)), body + value
    return bytes([len(types) + 1]) + types + body


@total_ordering
class _Descending:
    __slots__ = ("key",)

    def __init__(self, key: Key) -> None:
        self.key = key

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)

    def __lt__(self, other: _Descending) -> bool:
        return bool(other.key < self.key)

    def __hash__(self) -> int:
        return hash(self.key)


def order_of(columns: Sequence[tuple[str, bool]], encoding: str) -> Order | None:
    """The sort key for columns given as (collation, descending); None for an app's collation."""

    def as_utf8(text: bytes) -> bytes:
        return text if encoding == "utf-8" else text.decode(encoding, "replace").encode()

    folds: dict[str, Callable[[bytes], bytes] | None] = {
        "BINARY": None,
        "NOCASE": lambda text: as_utf8(text).lower(),
        "RTRIM": lambda text: as_utf8(text).rstrip(b" "),
    }
    if any(collation.upper() not in folds for collation, _ in columns):
        return None
    rules = [(folds[collation.upper()], descending) for collation, descending in columns]

    def key(values: Sequence[Value]) -> Key:
        parts: list[Key] = []
        for value, (fold, descending) in zip(values, rules, strict=False):
            folded = fold(value) if fold and isinstance(value, Text) else value
            part = (_RANKS.get(type(value), 1), 0 if value is None else folded)
            parts.append(_Descending(part) if descending else part)
        return tuple(parts)

    def plain_key(values: Sequence[Value]) -> Key:
        return tuple(
            [(_RANKS.get(type(v), 1), 0 if v is None else v) for v in values[: len(rules)]]
        )

    return key if any(fold or descending for fold, descending in rules) else plain_key


def values_of_key(key: Key) -> list[Value]:
    """The values that a sort key was made from, as far as its collation kept them."""
    if isinstance(key, int):
        return [key]
    parts = [part.key if isinstance(part, _Descending) else part for part in key]
    return [Text(value) if rank == 2 else value if rank else None for rank, value in parts]
