"""Categories: those on the project's versioned list, and any others that tracks use."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from .. import limits
from ..category_ids import assign_missing_ids, compute_next_ids
from ..errors import AnnotatorError
from ..records import DEFAULT_COLOURS, UNNAMED_CATEGORY, AttributeSpec, Category, IdScheme
from .operations import IS_ACTIVE, Operation
from .schema import (
    AnySelect,
    category_list_table,
    category_table,
    operation_table,
    track_table,
    track_version_table,
)
from .tracks import get_or_create_category_id, select_current_tracks

_NO_TRACK_ID = 0  # Track ids start at 1.
_CONTROL_AND_SURROGATE_CATEGORIES = ("Cc", "Cs")  # Unicode general categories.

# An alias, because `select_current_tracks`, which is used as a subquery, joins the table itself.
_category = category_table.alias("outer_category")


@dataclass(frozen=True, slots=True)
class CategoryList:
    """An ordered list of categories.

    Attributes:
        categories: Each has an id in every scheme of `next_ids`.
        locked: Whether tracks cannot be given other names.
        next_ids: For each scheme whose ids are stored, the lowest id that a new category can get.
            It only grows, so that the id of a removed category is not given to another.
    """

    categories: Sequence[Category]
    locked: bool
    next_ids: Mapping[IdScheme, int] = field(default_factory=dict)

    def check_accepts_new_name(self, name: str) -> None:
        """Raise AnnotatorError if the lock forbids `name`, which is not on the list."""
        if self.locked and name.casefold() != UNNAMED_CATEGORY:
            raise AnnotatorError(f'The category list is locked, and "{name}" is not on it.')

    def find_category(self, name: str) -> Category | None:
        """Return the category called `name`, ignoring case."""
        folded_name = name.casefold()
        matches = (
            category for category in self.categories if category.name.casefold() == folded_name
        )
        return next(matches, None)


@cache
def _select_current_list() -> AnySelect:
    return (
        category_list_table.select()
        .join(operation_table)
        .where(IS_ACTIVE)
        .order_by(category_list_table.c.operation_id.desc())
        .limit(1)
    )


def get_category_list(connection: sa.Connection) -> CategoryList:
    """Return the current version of the list, which is empty until a category is defined."""
    row = connection.execute(_select_current_list()).first()
    if row is None:
        return CategoryList([], locked=False)
    categories = [_decode_category(fields) for fields in row.categories]
    return CategoryList(categories, locked=row.locked, next_ids=_decode_ids(row.next_ids or {}))


def write_category_list(
    connection: sa.Connection, operation: Operation, category_list: CategoryList
) -> None:
    """Add a version of the list, or raise LimitError if it has grown past a limit."""
    check_list_limits(category_list.categories, list_all_categories(connection).categories)
    categories = assign_missing_ids(category_list.categories, category_list.next_ids)
    statement = category_list_table.insert().values(
        operation_id=operation.id,
        locked=category_list.locked,
        categories=[_encode_category(category) for category in categories],
        next_ids=compute_next_ids(categories, category_list.next_ids) if categories else None,
    )
    connection.execute(statement)


@cache
def _select_categories() -> AnySelect:
    return _category.select().order_by(_category.c.id)


@cache
def _select_used_categories(*, include_unnamed: bool) -> AnySelect:
    """Select the categories of the current tracks other than `excluded_track_id`."""
    # One track is enough, so the query's time does not grow with the number of tracks.
    any_track_id = (
        select_current_tracks()
        .with_only_columns(track_table.c.id)
        .where(
            track_version_table.c.category_id == _category.c.id,
            track_table.c.id != sa.bindparam("excluded_track_id"),
        )
        .limit(1)
        .scalar_subquery()
    )
    query = _select_categories().where(any_track_id.is_not(None))
    # Showing that a category is unused reads every track that ever had it, and most tracks were
    # once unnamed.
    return query if include_unnamed else query.where(_category.c.name != UNNAMED_CATEGORY)


def list_all_categories(connection: sa.Connection, *, include_unnamed: bool = True) -> CategoryList:
    """Return the listed categories in order, then those that only tracks have, by first use."""
    category_list = get_category_list(connection)
    listed_names = {category.name for category in category_list.categories}
    query = _select_used_categories(include_unnamed=include_unnamed)
    unlisted_categories = [
        Category(category_id, name, get_default_color(category_id))
        for category_id, name in connection.execute(query, {"excluded_track_id": _NO_TRACK_ID})
        if name not in listed_names
    ]
    categories = [*category_list.categories, *unlisted_categories]
    # The unnamed category is numbered last, so that the others' ids do not depend on it.
    ordered_categories = sorted(categories, key=_is_unnamed)
    numbered_categories = assign_missing_ids(ordered_categories, category_list.next_ids)
    by_name = {category.name: category for category in numbered_categories}
    return replace(category_list, categories=[by_name[category.name] for category in categories])


def get_editable_list(connection: sa.Connection) -> CategoryList:
    """Return the list that an edit starts from, which fixes the order and ids of all categories.

    It has the unnamed category only if a dataset has given that an id.
    """
    category_list = list_all_categories(connection)
    stored_categories = get_category_list(connection).categories
    numbered_names = {category.name for category in stored_categories if category.dataset_ids}
    categories = [
        category
        for category in category_list.categories
        if category.name in numbered_names or not _is_unnamed(category)
    ]
    next_ids = compute_next_ids(categories, category_list.next_ids)
    return replace(category_list, categories=categories, next_ids=next_ids)


def create_category(connection: sa.Connection, name: str) -> Category:
    """Return a category with its id and default color. It is not added to the list."""
    category_id = get_or_create_category_id(connection, name)
    return Category(category_id, name, get_default_color(category_id))


def _is_unnamed(category: Category) -> bool:
    return category.name.casefold() == UNNAMED_CATEGORY


@cache
def _select_used_categories_by_id() -> AnySelect:
    return _select_used_categories(include_unnamed=True).where(
        _category.c.id.in_(sa.bindparam("category_ids", expanding=True))
    )


def resolve_category_name(
    connection: sa.Connection, name: str, excluded_track_id: int = _NO_TRACK_ID
) -> str:
    """Return `name`, normalized and in the case that the list or an existing track uses.

    The track `excluded_track_id` is ignored, so that a rename can change only the case.

    Raises:
        AnnotatorError: `name` is invalid, or is new while the list is locked or full.
    """
    name = normalize_name(name)
    category_list = get_category_list(connection)
    if listed_category := category_list.find_category(name):
        return listed_category.name
    stored_categories = connection.execute(_select_categories()).all()
    matching_ids = [
        category_id
        for category_id, stored_name in stored_categories
        # An exact match of the unnamed category cannot change the result, and is slow to check.
        if stored_name.casefold() == name.casefold() and not stored_name == name == UNNAMED_CATEGORY
    ]
    params = {"category_ids": matching_ids, "excluded_track_id": excluded_track_id}
    if used_category := connection.execute(_select_used_categories_by_id(), params).first():
        return str(used_category.name)
    category_list.check_accepts_new_name(name)
    if len(stored_categories) >= limits.MAX_CATEGORY_COUNT:  # they include every unused name
        check_category_count(connection, [name])
    return name


def check_category_count(connection: sa.Connection, new_names: Iterable[str]) -> None:
    """Raise LimitError if the project's categories and `new_names` are too many together."""
    stored_categories = list_all_categories(connection, include_unnamed=False).categories
    stored_names = [category.name for category in stored_categories]
    _check_name_count([*stored_names, *new_names], stored_names)


def get_default_color(category_id: int) -> str:
    """Return the palette color of a category that has no color of its own."""
    return DEFAULT_COLOURS[(category_id - 1) % len(DEFAULT_COLOURS)]


def normalize_name(name: str, field_name: str = "category") -> str:
    """Apply `normalize_line`, and require 1 to `MAX_NAME_LENGTH` characters."""
    subject = f"The {field_name}"
    if len(name) > limits.MAX_TEXT_LENGTH:  # too long to normalize
        limits.check_limit(len(name), limits.MAX_NAME_LENGTH, subject, "characters")
    normalized = normalize_line(name, field_name)
    if not normalized:
        raise AnnotatorError(f"{subject} is empty.")
    limits.check_limit(len(normalized), limits.MAX_NAME_LENGTH, subject, "characters")
    return normalized


def normalize_line(text: str, field_name: str) -> str:
    """Return `text` in NFC, on one line and with single spaces. Errors mention `field_name`."""
    # Normalization takes quadratic time in the length of a run of combining characters.
    limits.check_limit(len(text), limits.MAX_TEXT_LENGTH, f"The {field_name}", "characters")
    normalized = " ".join(unicodedata.normalize("NFC", text).split())
    for character in normalized:
        if unicodedata.category(character) in _CONTROL_AND_SURROGATE_CATEGORIES:
            raise AnnotatorError(
                f"The {field_name} holds a character that is not text: U+{ord(character):04X}."
            )
    return normalized


def _check_name_count(names: Iterable[str], stored_names: Iterable[str]) -> None:
    count, stored_count = (
        len({name.casefold() for name in group} - {UNNAMED_CATEGORY})
        for group in (names, stored_names)
    )
    limits.check_limit(
        count, limits.MAX_CATEGORY_COUNT, "A project", "categories", stored_value=stored_count
    )


def check_list_limits(new_list: Sequence[Category], stored_list: Sequence[Category]) -> None:
    """Raise LimitError if a size in `new_list` exceeds its limit and its size in `stored_list`."""
    _check_name_count((new.name for new in new_list), (stored.name for stored in stored_list))
    stored_specs = {category.name: category.attributes for category in stored_list}
    # Definitions that are stored already may move to another name.
    known_specs = set(stored_specs.values())
    for category in (category for category in new_list if category.attributes not in known_specs):
        old_specs = stored_specs.get(category.name, ())
        limits.check_limit(
            len(category.attributes),
            limits.MAX_ATTRIBUTE_COUNT,
            f'The category "{category.name}"',
            "attributes",
            stored_value=len(old_specs),
        )
        old_choice_counts = {spec.name: len(spec.choices) for spec in old_specs}
        for spec in category.attributes:
            limits.check_limit(
                len(spec.choices),
                limits.MAX_CHOICE_COUNT,
                f'The attribute "{spec.name}"',
                "choices",
                stored_value=old_choice_counts.get(spec.name, 0),
            )
    limits.check_limit(
        _count_definition_characters(new_list),
        limits.MAX_CATEGORY_LIST_LENGTH,
        "The category list",
        "characters of attribute names and choices",
        stored_value=_count_definition_characters(stored_list),
    )


def _count_definition_characters(categories: Iterable[Category]) -> int:
    specs = (spec for category in categories for spec in category.attributes)
    return sum(len(spec.name) + sum(map(len, spec.choices)) for spec in specs)


def _encode_category(category: Category) -> dict[str, Any]:
    """Convert `category` to JSON. The keys are a stored format."""
    return {
        "id": category.id,
        "name": category.name,
        "colour": category.colour,
        "supercategory": category.supercategory,
        "dataset_ids": dict(category.dataset_ids),
        "attributes": [
            {
                "name": spec.name,
                "type": spec.type,
                "choices": spec.choices,
                "per_frame": spec.per_frame,
                "default": spec.default,
                "bounds": spec.bounds,
                "is_radio": spec.is_radio,
            }
            for spec in category.attributes
        ],
    }


def _decode_ids(ids: Mapping[str, Any]) -> dict[IdScheme, int]:
    return {IdScheme(scheme): int(value) for scheme, value in ids.items()}


def _decode_category(fields: Mapping[str, Any]) -> Category:
    """Convert stored JSON. Versions before schema 0004 lack the keys that have a fallback."""
    return Category(
        id=fields["id"],
        name=fields["name"],
        colour=fields["colour"],
        supercategory=fields.get("supercategory", ""),
        dataset_ids=_decode_ids(fields.get("dataset_ids", {})),
        attributes=tuple(
            AttributeSpec(
                name=spec["name"],
                type=spec["type"],
                choices=tuple(spec["choices"]),
                per_frame=spec["per_frame"],
                default=spec.get("default"),
                bounds=tuple(spec["bounds"]) if spec.get("bounds") else None,
                is_radio=spec.get("is_radio", False),
            )
            for spec in fields["attributes"]
        ),
    )
