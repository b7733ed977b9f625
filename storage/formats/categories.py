"""Category lists: names in text or CSV, CVAT's labels, COCO's categories or YOLO's classes."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import yaml

from ..category_ids import get_export_ids, get_first_id
from ..errors import AnnotatorError
from ..limits import MAX_CATEGORY_FILE_BYTES, MAX_YAML_CHARACTERS
from ..records import AttributeSpec, Category, IdScheme
from .attribute_declarations import format_declaration, parse_declarations
from .common.parsers import SourceLocation, parse_int, quote_value, read_class_names

CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", "obj.names", "classes.txt")  # YOLO's

_NAME_HEADERS = {"name", "names", "category", "categories", "label", "labels", "class", "classes"}
_MAX_ROWS_BEFORE_HEADER = 3
_COLOUR = re.compile("#[0-9a-fA-F]{6}")
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)|sep=|```")
_ID_THEN_NAME = re.compile(r"([0-9]{1,9})(?:[:.)]? +|:)([^\W\d][^\t]*)")
_MARKUP = re.compile(r"<[?!]|<\w[^>]*>.*(</|/>)|.*\0", re.DOTALL)
_STRUCTURED_LINE = re.compile(
    r"<.*>|.*[{}]|- .*|[\w.-]+(:| *=.*|: +([\d'\"\[./].*|\S*/.*|true|false))"
    r"|-?[\d.]+([ ,;\t]+-?[\d.]+){3,}"
)
_UNUSED_CLASS_NAME = "unused class {}"  # fills a gap in a list that is indexed by class id


@dataclass(frozen=True, slots=True)
class CategoryEntry:
    """A category to define. None leaves that field of an existing category unchanged."""

    name: str
    colour: str | None = None
    attributes: Sequence[AttributeSpec] | None = None
    supercategory: str | None = None
    dataset_ids: Mapping[IdScheme, int] = field(default_factory=dict)

    @classmethod
    def from_category(cls, category: Category) -> Self:
        """Create the entry that defines everything about `category`."""
        return cls(
            name=category.name,
            colour=category.colour,
            attributes=category.attributes,
            supercategory=category.supercategory,
            dataset_ids=category.dataset_ids,
        )


def make_class_entries(names: Mapping[int, str], scheme: IdScheme) -> list[CategoryEntry]:
    """Return the entries of a class list, omitting the gaps that `list_class_names` fills."""
    return [
        CategoryEntry(name, dataset_ids={scheme: class_id})
        for class_id, name in names.items()
        if name != _UNUSED_CLASS_NAME.format(class_id)
    ]


def list_class_names(categories: Sequence[Category], scheme: IdScheme) -> dict[int, str]:
    """Return a name for every class id up to the highest, as YOLO and MOT require."""
    names = {class_id: name for name, class_id in get_export_ids(categories, scheme).items()}
    return {
        class_id: names.get(class_id, _UNUSED_CLASS_NAME.format(class_id))
        for class_id in range(get_first_id(scheme), max(names, default=-1) + 1)
    }


def parse_coco_category(fields: Mapping[str, Any], scheme: IdScheme) -> CategoryEntry:
    """Parse one of COCO's `categories`, except its `attributes`, which COCO does not define."""
    dataset_ids = {}
    with suppress(ValueError):  # the id can be any string
        dataset_ids[scheme] = parse_int(fields.get("id"), "id")
    supercategory = fields.get("supercategory")
    return CategoryEntry(
        str(fields["name"]),
        colour=_parse_colour(fields.get("color")),
        supercategory=supercategory if isinstance(supercategory, str) else None,
        dataset_ids=dataset_ids,
    )


def format_coco_category(category: Category, dataset_id: int) -> dict[str, object]:
    """Return one of COCO's `categories`, with any color and attributes as CVAT writes them."""
    fields: dict[str, object] = {
        "id": dataset_id,
        "name": category.name,
        "supercategory": category.supercategory,
    }
    if not category.has_default_colour:
        fields["color"] = category.colour
    if category.attributes:
        fields["attributes"] = list(map(format_declaration, category.attributes))
    return fields


def parse_categories(content: bytes) -> list[CategoryEntry]:
    """Parse a category file, detecting JSON, YOLO's YAML or a table from its content."""
    if len(content) > MAX_CATEGORY_FILE_BYTES:
        raise AnnotatorError(
            f"A category file can be at most {MAX_CATEGORY_FILE_BYTES // 2**20} MiB."
        )
    try:
        text = content.decode("utf-8-sig").strip()
        if text.startswith(("[", "{")):
            entries = _parse_json_categories(text)
        elif re.search("^names *:", text, re.MULTILINE):
            names = _parse_class_names(_parse_yaml(text, Path("The category file")))
            entries = make_class_entries(names, IdScheme.YOLO)
        else:
            _validate_plain_list(text)
            entries = _parse_table(_separate_id_column(text))
    except UnicodeDecodeError as error:
        raise AnnotatorError("The category file is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError, csv.Error) as error:
        raise AnnotatorError(f"Cannot read the category file: {error}.") from error
    if not entries:
        raise AnnotatorError("The category file names no category.")
    return entries


def read_class_file(path: Path) -> dict[int, str]:
    """Return the class names by id, from Ultralytics' `data.yaml` or Darknet's plain list."""
    if path.suffix not in (".yaml", ".yml"):
        return dict(enumerate(read_class_names(path)))
    with SourceLocation(path), path.open(encoding="utf-8-sig") as file:
        config = _parse_yaml(file.read(MAX_YAML_CHARACTERS + 1), path)
        if "kpt_shape" in config:
            raise ValueError("this is a dataset of poses, which cannot be imported")
        return _parse_class_names(config)


def _parse_yaml(text: str, path: Path) -> dict[str, object]:
    if len(text) > MAX_YAML_CHARACTERS:
        raise ValueError(f"it is past the limit of {MAX_YAML_CHARACTERS // 2**20} MiB")
    try:
        # BaseLoader builds only strings, lists and mappings, so `no` and `007` stay names. It also
        # ignores merge keys, with which a small file can expand without bound.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it cannot be parsed"
        location = SourceLocation(path, mark and mark.line + 1)
        raise location.make_error(f"this is not valid YAML ({cause})") from None
    return document if isinstance(document, dict) else {}


def _parse_class_names(config: dict[str, object]) -> dict[int, str]:
    """Return `names` by class id, in ascending order."""
    names = config.get("names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError("`names` should list the classes, or map numbers to them")
    return dict(sorted((parse_int(key, "a class's number"), name) for key, name in names.items()))


def _parse_json_categories(text: str) -> list[CategoryEntry]:
    labels = json.loads(text)
    try:
        # The ids in a bare list may be those of CVAT's database, but CVAT has no supercategory.
        is_coco = isinstance(labels, dict) and bool(labels.get("categories"))
        if isinstance(labels, dict):
            labels = labels.get("categories") or labels["labels"]
        return [_parse_label(label, is_coco=is_coco) for label in labels]
    except (KeyError, TypeError, AttributeError) as error:
        raise AnnotatorError(
            "The category file is not a list of names, CVAT's labels or COCO's categories."
        ) from error


def _parse_label(label: Any, *, is_coco: bool) -> CategoryEntry:
    if isinstance(label, str):
        return CategoryEntry(label)
    entry = parse_coco_category(label, IdScheme.COCO)
    return replace(
        entry,
        name=label["name"].strip(),
        attributes=parse_declarations(label.get("attributes", ())),
        dataset_ids=entry.dataset_ids if is_coco or "supercategory" in label else {},
    )


def _parse_colour(value: object) -> str | None:
    """Return a color that is text, or convert COCO panoptic's [red, green, blue]."""
    match value:
        case [int(), int(), int()] if all(0 <= channel <= 255 for channel in value):
            return f"#{bytes(value).hex()}"
    return value if isinstance(value, str) and value else None


def _validate_plain_list(text: str) -> None:
    """Raise ValueError if `text` is markup, code, settings or rows of numbers."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    lines = [
        line for line in lines if not _COMMENT.match(line) and not _ID_THEN_NAME.fullmatch(line)
    ]
    structured_lines = list(filter(_STRUCTURED_LINE.fullmatch, lines))
    if 2 * len(structured_lines) >= len(lines) > 0 or _MARKUP.match(text):
        example = quote_value((structured_lines or lines)[0])
        raise ValueError(
            f"it is not a list of names, since it has lines like {example}. Write one name on "
            "each line"
        )


def _separate_id_column(text: str) -> str:
    """Turn lines like `0 car` into two columns, if all lines have a distinct number."""
    lines = [
        line.strip() for line in text.splitlines() if line.strip() and not _COMMENT.match(line)
    ]
    matches = [match for line in lines if (match := _ID_THEN_NAME.fullmatch(line))]
    ids = {int(match[1]) for match in matches}
    if len(ids) == len(lines) > 1 and min(ids) <= 1:
        return "\n".join(["id\tname", *(f"{match[1]}\t{match[2]}" for match in matches)])
    return text


def _parse_table(text: str) -> list[CategoryEntry]:
    lines = ["\n" if _COMMENT.match(line) else line for line in text.splitlines(keepends=True)]
    delimiter = max("\t;,", key=lambda candidate: sum(candidate in line for line in lines))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    rows = [(line_number, cells) for line_number, cells in rows if any(cells)]
    name_column = None
    for row_index, (_, cells) in enumerate(rows[: _MAX_ROWS_BEFORE_HEADER + 1]):
        headers = [cell.casefold() for cell in cells]
        name_columns = [index for index, header in enumerate(headers) if header in _NAME_HEADERS]
        # In a one-column list, "label" below the first row is a category like any other.
        if name_columns and (row_index == 0 or len(cells) > 1):
            name_column = headers.index("name") if "name" in headers else name_columns[0]
            rows = rows[row_index + 1 :]
            break
    return [
        entry
        for line_number, cells in rows
        for entry in _parse_table_row(line_number, cells, name_column, is_only_row=len(rows) == 1)
    ]


def _parse_table_row(
    line_number: int, cells: list[str], name_column: int | None, *, is_only_row: bool
) -> list[CategoryEntry]:
    """Parse one category, or several if the table is a single row of names."""
    colours = [cell for cell in cells if _COLOUR.fullmatch(cell)]
    names = [cell for cell in cells if cell and cell not in colours]
    if name_column is not None and len(cells) > 1:
        names = cells[name_column : name_column + 1]
    elif len(names) > 1:
        names = [name for name in names if not name.isdecimal()] or names
    if is_only_row and not colours:
        return list(map(CategoryEntry, names))
    if len(names) != 1 or not names[0]:
        raise AnnotatorError(
            f"Line {line_number} of the category file does not hold one name. "
            'Head the column of names "name", and quote a name that holds a comma.'
        )
    return [CategoryEntry(names[0], colours[0] if colours else None)]
