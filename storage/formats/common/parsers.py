"""Streaming parsers for JSON, XML and delimited text, with bounded memory and line numbers.

Value parsers raise ValueError with a lower-case clause. An enclosing `with SourceLocation(...)`
converts it into an `AnnotatorError` that names the file and the line.
"""

import json
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from types import TracebackType
from typing import Any, TextIO
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from defusedxml.common import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ...errors import AnnotatorError
from ...limits import (
    MAX_FIELDS_PER_LINE,
    MAX_JSON_CONTAINERS,
    MAX_JSON_ENTRY_LENGTH,
    MAX_LINE_LENGTH,
    MAX_LIST_LINES,
    MAX_XML_DEPTH,
    MAX_XML_FRAGMENT_BYTES,
    MAX_XML_FRAGMENT_ELEMENTS,
)
from ...masks import Box
from ...video import MAX_FRAMES

JsonObject = dict[str, Any]
Row = tuple[int, list[str]]  # line number, fields

_MAX_QUOTED_LENGTH = 60  # characters of a value in an error message

_JSON_CHUNK_LENGTH = 2**20
_MAX_JSON_TOKEN_LENGTH = 64
_JSON_WHITESPACE = re.compile(r"[ \t\r\n]*")
_JSON_TYPE_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}

# Holds the line number of each child of the root. No real attribute name contains a space.
XML_LINE_ATTRIBUTE = " line"
_XML_CHUNK_BYTES = 2**18

BOX_HEADER = re.compile(r"(#[ ,]?)?(x|left),(y|top),(w|width),(h|height)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d|\.\d|nan$|inf$)", re.IGNORECASE)
_ANY_SEPARATOR = re.compile(r" *[,;\t] *| +")
_CELL_SEPARATOR = re.compile(r" *[,;\t] *")
_NON_COMMA_SEPARATOR = re.compile(r" *[;\t] *| +")
_NON_COMMA_BETWEEN_NUMBERS = re.compile(r"\d[;\t ]+-?\d")
_DECIMAL_COMMA = re.compile(r"\d,\d")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet error, such as #REF!
_NUMBERED_LINE = re.compile(r"([0-9]{1,9})(?:[:.)]? +|[:\t])(\S.*)")
_MAX_PREAMBLE_LINES = 20
_MAX_TITLE_WORDS = 200
_MAX_LEVEL = 999


# Locations and values


@dataclass(slots=True)
class SourceLocation:
    """A file and, optionally, a line. As a context manager, it adds both to parsing errors."""

    file: Path
    line: int | None = None

    def make_error(self, cause: object) -> AnnotatorError:
        """Build an error of the form `<file>, line <line>: <cause>.`."""
        return AnnotatorError(f"{self}: {str(cause).removesuffix('.')}.")

    def __str__(self) -> str:
        """Format the location for an error message."""
        return f"{self.file}, line {self.line}" if self.line else str(self.file)

    def __enter__(self) -> None:
        """Start a block that parses this part of the file."""

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Convert a decoding, I/O or value error into an `AnnotatorError`."""
        if isinstance(error, UnicodeDecodeError):
            raise AnnotatorError(f"{self.file} is not UTF-8 text. Save it as UTF-8.") from error
        if isinstance(error, OSError):
            raise AnnotatorError(f"Cannot read {self.file}: {error.strerror}.") from error
        if isinstance(error, ValueError | OverflowError):
            raise self.make_error(error) from error


def quote_value(value: object) -> str:
    """Return `repr(value)`, truncated for an error message."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED_LENGTH + 2 else f"{text[:_MAX_QUOTED_LENGTH]}…"


def parse_float(value: object, field_name: str) -> float:
    """Parse a finite number from a number or a string, or raise ValueError."""
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{field_name} should be a number, but is {_describe_value(value)}")
    return number


def parse_int(value: object, field_name: str) -> int:
    """Parse an integer, or raise ValueError. Accepts `3.0`, as spreadsheets and NumPy write 3."""
    if type(value) is int:
        return value
    number = parse_float(value, field_name)
    if not number.is_integer():
        raise ValueError(f"{field_name} should be a whole number, but is {_describe_value(value)}")
    return int(number)


def parse_id(value: object, field_name: str) -> str:
    """Normalise an id to a string. Tools write `1`, `1.0` and `"1"`, even within one file."""
    if isinstance(value, int | float | str):
        return str(value).removesuffix(".0")
    raise ValueError(f"{field_name} is {_describe_value(value)}")


def require_type[T](value: object, expected_type: type[T], field_name: str) -> T:
    """Return `value` if it is of `expected_type` (dict, list or str), or raise ValueError."""
    if not isinstance(value, expected_type):
        type_name = _JSON_TYPE_NAMES[expected_type]
        raise ValueError(f"{field_name} should be {type_name}, but is {_describe_value(value)}")
    return value


def _describe_value(value: object) -> str:
    return "missing" if value is None else quote_value(value)


# JSON


def iter_json_members(path: Path) -> Iterator[tuple[str, Any, SourceLocation]]:
    """Yield (key, value, location) for each member of a JSON object, and each entry of a list."""
    with SourceLocation(path), path.open(encoding="utf-8-sig") as file:
        scanner = _JsonScanner(path, file)
        scanner.expect_character("{")
        for _ in scanner.iter_items("}"):
            key, _ = scanner.read_value()
            scanner.expect_character(":")
            if not scanner.accept_character("["):
                yield str(key), *scanner.read_value()
                continue
            for _ in scanner.iter_items("]"):
                yield str(key), *scanner.read_value()
        if scanner.peek_character():
            raise scanner.make_error("there is more after the end of the JSON object")


def iter_json_list(path: Path) -> Iterator[tuple[Any, SourceLocation]]:
    """Yield (value, location) for each entry of a JSON list."""
    with SourceLocation(path), path.open(encoding="utf-8-sig") as file:
        scanner = _JsonScanner(path, file)
        scanner.expect_character("[")
        for _ in scanner.iter_items("]"):
            yield scanner.read_value()
        if scanner.peek_character():
            raise scanner.make_error("there is more after the end of the JSON list")


class _JsonScanner:
    """Reads punctuation itself and values with `json`, from a buffer that holds one value."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._decode = json.JSONDecoder().raw_decode
        self._buffer = ""
        self._position = 0
        self._line = 1

    def make_error(self, cause: str) -> Exception:
        return SourceLocation(self._path, self._line).make_error(cause)

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while True:
            if whitespace := _JSON_WHITESPACE.match(self._buffer, self._position):
                self._advance_to(whitespace.end())
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def accept_character(self, character: str) -> bool:
        """Consume `character` if it is next, and return whether it was."""
        is_next = self.peek_character() == character
        self._position += is_next
        return is_next

    def expect_character(self, expected: str) -> None:
        if not self.accept_character(expected):
            actual = repr(self.peek_character()) if self.peek_character() else "the end of the file"
            raise self.make_error(
                f"expected {expected!r} of a JSON object of lists, but found {actual}"
            )

    def iter_items(self, closing_bracket: str) -> Iterator[None]:
        """Yield before each comma-separated item, which the caller must then read."""
        if self.accept_character(closing_bracket):
            return
        yield
        while self.accept_character(","):
            yield
        self.expect_character(closing_bracket)

    def read_value(self) -> tuple[Any, SourceLocation]:
        self.peek_character()
        while True:
            try:
                value, end = self._decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_near_end = error.pos > len(self._buffer) - _MAX_JSON_TOKEN_LENGTH
                if (is_near_end or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                self._advance_to(error.pos)
                raise self.make_error(f"this is not valid JSON ({error.msg.lower()})") from None
            except RecursionError:
                raise self.make_error("the JSON is nested too deeply") from None
            # A number near the end of the buffer may continue in the next chunk.
            if end < len(self._buffer) - _MAX_JSON_TOKEN_LENGTH or not self._read_more():
                location = SourceLocation(self._path, self._line)
                self._advance_to(end)
                return value, location

    def _advance_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Extend the buffer, at least doubling its unread part. Return False at the end."""
        unread_length = len(self._buffer) - self._position
        if unread_length >= MAX_JSON_ENTRY_LENGTH:
            raise self.make_error(
                f"an entry is past the limit of {MAX_JSON_ENTRY_LENGTH // 2**20} MiB"
            )
        read_length = max(_JSON_CHUNK_LENGTH, unread_length)
        if chunk := self._file.read(min(read_length, MAX_JSON_ENTRY_LENGTH - unread_length)):
            self._buffer, self._position = self._buffer[self._position :] + chunk, 0
            if self._buffer.count("[") + self._buffer.count("{") > MAX_JSON_CONTAINERS:
                raise self.make_error(
                    f"an entry is past the limit of {MAX_JSON_CONTAINERS:,} parts"
                )
        return bool(chunk)


# XML


@dataclass(frozen=True, slots=True)
class XmlFragment:
    """One complete element of an XML file."""

    element: Element
    parent: Element  # without its children
    location: SourceLocation


def iter_xml_fragments(path: Path, containers: Collection[str]) -> Iterator[XmlFragment]:
    """Yield each child of the root or, if its tag is in `containers`, each of its children.

    Entity declarations and external references are rejected.
    """
    builder = _XmlFragmentBuilder(path, containers)
    target: Any = builder
    parser: Any = DefusedXMLParser(target=target)
    builder.expat = parser.parser
    with SourceLocation(path), path.open("rb") as file:
        pending_bytes = 0
        try:
            while chunk := file.read(_XML_CHUNK_BYTES):
                parser.feed(chunk)
                pending_bytes = 0 if builder.fragments else pending_bytes + len(chunk)
                if pending_bytes > MAX_XML_FRAGMENT_BYTES:
                    raise builder.make_error(
                        f"an element is past the limit of {MAX_XML_FRAGMENT_BYTES // 2**20} MiB"
                    )
                yield from builder.fragments
                builder.fragments.clear()
            parser.close()
        except ParseError as error:
            cause = f"this is not valid XML ({ErrorString(error.code)})"
            raise SourceLocation(path, error.position[0]).make_error(cause) from None
        except DefusedXmlException:
            cause = "XML entities and references to other files are not allowed"
            raise builder.make_error(cause) from None
        except LookupError:
            raise builder.make_error("the encoding is unknown. Save it as UTF-8") from None
        yield from builder.fragments


class _XmlFragmentBuilder:
    """An `XMLParser` target, which dictates the names `start`, `data`, `end` and `close`."""

    def __init__(self, path: Path, containers: Collection[str]) -> None:
        self.expat: Any = None
        self.fragments: list[XmlFragment] = []
        self._path = path
        self._containers = containers
        self._open_elements: list[tuple[Element, int, list[str]]] = []  # with line and text parts
        self._fragment_depth = 1
        self._element_count = 0

    def make_error(self, cause: str) -> Exception:
        return SourceLocation(self._path, self.expat.CurrentLineNumber).make_error(cause)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        depth, element = len(self._open_elements), Element(tag, attributes)
        self._element_count += 1
        if depth > MAX_XML_DEPTH:
            raise self.make_error(f"the XML is nested too deeply, over {MAX_XML_DEPTH} levels")
        if self._element_count > MAX_XML_FRAGMENT_ELEMENTS:
            raise self.make_error(
                f"an element has too many parts, over {MAX_XML_FRAGMENT_ELEMENTS:,}"
            )
        if depth == 1:
            self._fragment_depth = 2 if tag in self._containers else 1
            element.set(XML_LINE_ATTRIBUTE, str(self.expat.CurrentLineNumber))
        elif depth > self._fragment_depth:
            self._open_elements[-1][0].append(element)
        self._open_elements.append((element, self.expat.CurrentLineNumber, []))

    def data(self, text: str) -> None:
        if len(self._open_elements) > self._fragment_depth:
            self._open_elements[-1][2].append(text)

    def end(self, tag: str) -> None:
        element, line, text_parts = self._open_elements.pop()
        element.text = "".join(text_parts)
        if len(self._open_elements) == self._fragment_depth:
            parent = self._open_elements[-1][0]
            self.fragments.append(XmlFragment(element, parent, SourceLocation(self._path, line)))
            self._element_count = 0

    def close(self) -> None:
        """Return no tree: every element is in `fragments`."""


# Delimited text, as editors and spreadsheets save it


def read_lines(path: Path) -> dict[int, str]:
    """Return the non-blank lines, stripped, by line number."""
    lines = dict(islice(_iter_lines(path), MAX_LIST_LINES + 1))
    if len(lines) > MAX_LIST_LINES:
        raise SourceLocation(path).make_error(f"it is past the limit of {MAX_LIST_LINES:,} lines")
    return lines


def read_class_names(path: Path) -> list[str]:
    """Return one name for each line. A blank line before a name would make its id ambiguous."""
    lines = read_lines(path)
    for expected_number, line_number in enumerate(lines, 1):
        if line_number != expected_number:
            raise SourceLocation(path, expected_number).make_error(
                "the line is blank, so it is ambiguous which number each later class has. Remove "
                "it, or write a name on it"
            )
    return remove_line_numbers(list(lines.values()))


def remove_line_numbers(lines: list[str]) -> list[str]:
    """Return the names of lines like `0 car` and `1 bus`, or else `lines` themselves."""
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    numbers = [int(match[1]) for match in matches]
    if len(matches) == len(lines) > 1 and numbers == list(
        range(numbers[0], numbers[0] + len(lines))
    ):
        return [match[2] for match in matches] if numbers[0] <= 1 else lines
    return lines


def read_settings(path: Path) -> dict[str, tuple[str, SourceLocation]]:
    """Return the `key=value` and `key: value` lines of an INI file, by lower-case key."""
    settings = {}
    for line_number, line in read_lines(path).items():
        key, *values = re.split("[=:]", line, maxsplit=1)
        if values:
            location = SourceLocation(path, line_number)
            settings[key.strip().lower()] = values[0].strip().strip('"'), location
    return settings


def count_lines(path: Path) -> int:
    """Count the non-blank lines, which is much faster than parsing them."""
    return sum(1 for _ in _iter_lines(path))


def read_first_row(path: Path) -> list[str]:
    """Return the fields of the first numeric row, or an empty list if there is none."""
    return next((fields for _, fields in read_rows(path) if not _is_text(fields)), [])


def read_rows(path: Path, header: re.Pattern[str] | None = None) -> Iterator[Row]:
    """Yield the rows of a numeric table, skipping titles, comments and a match of `header`.

    Any other header is yielded, so that the caller rejects it: it may declare another column order.
    """
    rows = _split_lines(path)
    leading_rows: list[Row] = []
    for row in rows:
        leading_rows.append(row)
        if not _is_text(row[1]) or len(leading_rows) == _MAX_PREAMBLE_LINES:
            break
    preamble_length = sum(_is_text(fields) for _, fields in leading_rows)
    preamble, first_data_rows = leading_rows[:preamble_length], leading_rows[preamble_length:]
    column_count = len(first_data_rows[0][1]) if first_data_rows else None
    unexpected_headers = [
        (line_number, fields)
        for line_number, fields in preamble
        if not (header and header.fullmatch(",".join(fields)))
        and (column_count is None or len(fields) - fields.count("#") == column_count > 1)
    ]
    data_rows = (row for row in chain(first_data_rows, rows) if not _COMMENT.match(row[1][0]))
    return chain(unexpected_headers, data_rows)


def read_boxes(path: Path, first_pixel: int = 0) -> list[Box | None]:
    """Read one `x,y,w,h` row for each frame. Four NaNs, or a box without area, give None.

    `first_pixel` is the coordinate that the file gives to the top left pixel, 0 or 1.
    """
    return [box for _, box in read_boxes_with_lines(path, first_pixel)]


def read_boxes_with_lines(path: Path, first_pixel: int) -> list[tuple[int, Box | None]]:
    """Return the result of `read_boxes` as (line number, box) pairs."""
    boxes = []
    for line_number, fields in read_rows(path, BOX_HEADER):
        try:
            boxes.append((line_number, _parse_box(fields, first_pixel)))
        except ValueError:
            expected = "four numbers like 12.5,30,64,48 (x,y,w,h)"
            raise make_unexpected_line_error(path, line_number, expected) from None
        _validate_row_count(path, len(boxes))
    if not boxes:
        raise AnnotatorError(f"{path} holds no boxes.")
    return boxes


def read_levels(path: Path, frame_count: int) -> list[int]:
    """Read one flag or small integer for each of `frame_count` frames, on one line or many."""
    levels: list[int] = []
    for line_number, fields in read_rows(path):
        try:
            levels += map(_parse_level, fields)
        except ValueError:
            expected = "whole numbers like 0 or 1"
            raise make_unexpected_line_error(path, line_number, expected) from None
        _validate_row_count(path, len(levels))
    if len(levels) != frame_count:
        raise AnnotatorError(f"{path} has {len(levels)} values for {frame_count} boxes.")
    return levels


def make_unexpected_line_error(path: Path, line_number: int, expected: str) -> AnnotatorError:
    """Build an error that says what was `expected` and quotes the line, which it rereads."""
    actual = next(line for number, line in _iter_lines(path) if number == line_number)
    cause = f"expected {expected}, but found {quote_value(actual)}"
    return SourceLocation(path, line_number).make_error(cause)


def _iter_lines(path: Path) -> Iterator[tuple[int, str]]:
    with SourceLocation(path), path.open(encoding="utf-8-sig") as file:
        for line_number in count(1):
            if not (line := file.readline(MAX_LINE_LENGTH)):
                return
            if len(line) == MAX_LINE_LENGTH:
                cause = f"it is past the limit of {MAX_LINE_LENGTH // 2**20} MiB in length"
                raise SourceLocation(path, line_number).make_error(cause)
            if stripped := line.strip():
                yield line_number, stripped


def _split_lines(path: Path) -> Iterator[Row]:
    for line_number, line in _iter_lines(path):
        # Spreadsheets quote cells and pad rows with empty ones.
        if cells := line.replace('"', "").rstrip(",;\t "):
            fields = _split_fields(cells)
            if len(fields) > MAX_FIELDS_PER_LINE:
                cause = f"it has too many values, over {MAX_FIELDS_PER_LINE:,}"
                raise SourceLocation(path, line_number).make_error(cause)
            yield line_number, fields


def _split_fields(line: str) -> list[str]:
    if "," not in line and ";" not in line and "\t" not in line:
        # Ten times as fast as a regular expression on YOLO's long polygons.
        return line.split(maxsplit=MAX_FIELDS_PER_LINE)
    if not _NUMBER.match(line):
        separator = _CELL_SEPARATOR  # a header's column names can contain spaces
    elif _NON_COMMA_BETWEEN_NUMBERS.search(line) and _DECIMAL_COMMA.search(line):
        separator = _NON_COMMA_SEPARATOR  # so that 5,5 is rejected, not read as two numbers
    else:
        separator = _ANY_SEPARATOR
    return separator.split(line, maxsplit=MAX_FIELDS_PER_LINE)


def _is_text(fields: list[str]) -> bool:
    """Return whether the row is a title, a header or a comment rather than data."""
    if len(fields) > _MAX_TITLE_WORDS:
        return False
    numeric_count = sum(bool(_NUMBER.match(field)) for field in fields)
    return bool(_COMMENT.match(fields[0])) or (
        not _NUMBER.match(fields[0]) and 2 * numeric_count <= len(fields)
    )


def _parse_box(fields: list[str], first_pixel: int) -> Box | None:
    x, y, width, height = values = [float(field) for field in fields]
    if all(map(math.isnan, values)):
        return None
    if not all(map(math.isfinite, values)):
        raise ValueError(fields)
    x, y = x - first_pixel, y - first_pixel
    return (x, y, x + width, y + height) if width > 0 and height > 0 else None


def _parse_level(field: str) -> int:
    if not 0 <= (level := parse_int(field, "a level")) <= _MAX_LEVEL:
        raise ValueError(field)
    return level


def _validate_row_count(path: Path, row_count: int) -> None:
    if row_count > MAX_FRAMES:
        raise SourceLocation(path).make_error(f"it is past the limit of {MAX_FRAMES:,} frames")
