"""Parse a protobuf message in memory proportional to its size."""

from typing import cast

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from boxscout.errors import InvalidInputError, TooLargeError

# An empty submessage takes 2 bytes on the wire and about 100 when parsed.
_MAX_FIELD_COUNT = 100_000
# Smaller messages are parsed without counting: even empty submessages stay under about 50 MB.
_MIN_COUNTED_BYTES = 2**20
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}  # bytes, by wire type


def parse_message[Request: Message](message_type: type[Request], message: bytes) -> Request:
    descriptor = cast(Descriptor, message_type.DESCRIPTOR)
    try:
        if len(message) > _MIN_COUNTED_BYTES:
            _check_field_count(memoryview(message), descriptor)
        return message_type.FromString(message)
    except (DecodeError, LookupError) as error:
        raise InvalidInputError(f"the message is not a valid {descriptor.name}") from error


def _check_field_count(message: memoryview, descriptor: Descriptor) -> None:
    """Count the fields of a message and its submessages. A packed array counts as one."""
    pending, count = [(message, descriptor)], 0
    while pending:
        (message, descriptor), offset = pending.pop(), 0
        while offset < len(message):
            if (count := count + 1) > _MAX_FIELD_COUNT:
                raise TooLargeError(f"the message has more than {_MAX_FIELD_COUNT:,} fields")
            tag, offset = _read_varint(message, offset)
            field_number, wire_type = divmod(tag, 8)
            if wire_type == _VARINT:
                _, offset = _read_varint(message, offset)
            elif wire_type == _LENGTH_DELIMITED:
                length, start = _read_varint(message, offset)
                offset = start + length
                field = descriptor.fields_by_number.get(field_number)
                if field and field.message_type:
                    pending.append((message[start:offset], field.message_type))
            else:
                offset += _FIXED_SIZES[wire_type]


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """The value at ``offset``, and the offset after it."""
    value = 0
    for index in range(10):
        byte = message[offset + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise DecodeError
