"""Validating and combining the definitions of categories. Nothing here reads the database."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from annotator.storage import category_ids
from annotator.storage.db.categories import CategoryList, check_list_limits, normalize_name
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.categories import CategoryEntry
from annotator.storage.records import Attributes, AttributeSpec, Category, IdScheme
from annotator.validation import validate_text


def validate_colour(colour: str) -> str:
    """Return `colour` in lower case if it is written `#rrggbb`."""
    if not re.fullmatch("#[0-9a-fA-F]{6}", colour):
        raise AnnotatorError(f"A colour is written #rrggbb, not {colour!r}.")
    return colour.lower()


def replace_attribute_specs(category: Category, specs: Iterable[AttributeSpec]) -> Category:
    """Return `category` with exactly the attributes `specs`.

    An attribute that keeps its type keeps the default, bounds and style that `specs` leave unset.
    """
    new_specs = []
    for spec in _validate_attribute_specs(category, specs):
        old_spec = category.find_attribute(spec.name)
        if old_spec and old_spec.type == spec.type:
            spec = _fill_unset_fields(spec, old_spec)
        new_specs.append(spec)
    return replace(category, attributes=tuple(new_specs))


def merge_attribute_specs(category: Category, specs: Iterable[AttributeSpec]) -> Category:
    """Return `category` with the union of its attributes and `specs`, and of their choices.

    Raises:
        AnnotatorError: Two attributes of one name differ in type or scope, or a limit is exceeded.
    """
    specs_by_key = {spec.name.casefold(): spec for spec in category.attributes}
    for spec in _validate_attribute_specs(category, specs):
        old_spec = specs_by_key.get(spec.name.casefold(), spec)
        if (old_spec.type, old_spec.per_frame) != (spec.type, spec.per_frame):
            raise AnnotatorError(
                f'The attribute "{old_spec.name}" of "{category.name}" is '
                f"{_describe_spec(old_spec)}, and cannot also be {_describe_spec(spec)}. "
                "Change or remove one of the two definitions."
            )
        choices = tuple(dict.fromkeys((*old_spec.choices, *spec.choices)))
        merged_spec = replace(old_spec, choices=choices)
        if old_spec.bounds and spec.bounds:
            minimums, maximums, steps = zip(old_spec.bounds, spec.bounds, strict=True)
            merged_spec = replace(merged_spec, bounds=(min(minimums), max(maximums), min(steps)))
        specs_by_key[spec.name.casefold()] = _fill_unset_fields(merged_spec, spec)
    merged_category = replace(category, attributes=tuple(specs_by_key.values()))
    check_list_limits([merged_category], [category])
    return merged_category


def respell_attributes(attributes: Attributes, category: Category) -> Attributes:
    """Return `attributes` with their names in the case that `category` defines.

    If several names differ only in case, one is respelled and the others stay.
    """
    new_attributes = dict(attributes)
    for name in attributes:
        if (spec := category.find_attribute(name)) and spec.name not in new_attributes:
            new_attributes[spec.name] = new_attributes.pop(name)
    return new_attributes


def adopt_dataset_ids(
    category_list: CategoryList,
    old_categories: Sequence[Category],
    entries: Sequence[CategoryEntry],
    *,
    may_renumber: bool,
) -> CategoryList:
    """Give categories the ids that `entries` declare, unless either is taken by a stored id.

    Args:
        category_list: The list, with the new categories of `entries` appended.
        old_categories: The categories before those were appended.
        entries: Declarations, with names spelled as in `category_list`.
        may_renumber: Whether declared ids outrank the consecutive ids of a scheme without stored
            ids. If False, such a scheme adopts them only if `old_categories` is empty.
    """
    categories, next_ids = category_list.categories, dict(category_list.next_ids)
    for scheme in dict.fromkeys(scheme for entry in entries for scheme in entry.dataset_ids):
        if scheme not in next_ids and old_categories and not may_renumber:
            continue
        declared_ids = [
            (entry.name, entry.dataset_ids[scheme])
            for entry in entries
            if entry.dataset_ids.get(scheme, -1) in category_ids.VALID_IDS[scheme]
        ]
        old_ids = category_ids.get_export_ids(old_categories, scheme).items()
        claims = (
            chain(old_ids, declared_ids) if scheme in next_ids else chain(declared_ids, old_ids)
        )
        categories = _grant_ids(categories, scheme, claims)
        next_ids.setdefault(scheme, category_ids.get_first_id(scheme))
    categories = category_ids.assign_missing_ids(categories, next_ids)
    return replace(category_list, categories=categories, next_ids=next_ids)


def _grant_ids(
    categories: Sequence[Category], scheme: IdScheme, claims: Iterable[tuple[str, int]]
) -> list[Category]:
    """Apply each claim of (name, id) unless an earlier one has taken the category or the id."""
    unnumbered_names = {category.name for category in categories}
    names_by_id: dict[int, str] = {}
    for name, dataset_id in claims:
        if name in unnumbered_names and dataset_id not in names_by_id:
            unnumbered_names.remove(name)
            names_by_id[dataset_id] = name
    ids = {name: dataset_id for dataset_id, name in names_by_id.items()}
    return [
        category_ids.set_id(category, scheme, ids[category.name])
        if category.name in ids
        else category
        for category in categories
    ]


def _fill_unset_fields(spec: AttributeSpec, source: AttributeSpec) -> AttributeSpec:
    if spec.default is None and source.default is not None and spec.accepts_value(source.default):
        spec = replace(spec, default=source.default)
    return replace(
        spec, bounds=spec.bounds or source.bounds, is_radio=spec.is_radio or source.is_radio
    )


def _describe_spec(spec: AttributeSpec) -> str:
    return f"a {spec.type} for {'each frame' if spec.per_frame else 'the whole object'}"


def _validate_attribute_specs(
    category: Category, specs: Iterable[AttributeSpec]
) -> tuple[AttributeSpec, ...]:
    valid_specs = tuple(map(_validate_attribute_spec, specs))
    names_by_key: dict[str, str] = {}
    for spec in valid_specs:
        if earlier_name := names_by_key.get(spec.name.casefold()):
            raise AnnotatorError(
                f'Two attributes of "{category.name}" have the same name, ignoring case: '
                f'"{earlier_name}" and "{spec.name}".'
            )
        names_by_key[spec.name.casefold()] = spec.name
    return valid_specs


def _validate_attribute_spec(spec: AttributeSpec) -> AttributeSpec:
    name = normalize_name(spec.name, "attribute's name")
    if spec.type not in ("text", "number", "checkbox", "choice"):
        raise AnnotatorError(
            f'The type of "{name}" must be text, number, checkbox or choice, not {spec.type!r}.'
        )
    choices = tuple(dict.fromkeys(normalize_name(choice, "choice") for choice in spec.choices))
    if spec.type == "choice" and not choices:
        raise AnnotatorError(f'Give "{name}" at least one choice.')
    spec = replace(
        spec,
        name=name,
        choices=choices if spec.type == "choice" else (),
        default=validate_text(spec.default) if isinstance(spec.default, str) else spec.default,
        bounds=_validate_bounds(name, spec.bounds) if spec.type == "number" else None,
        is_radio=spec.is_radio and spec.type == "choice",
    )
    if spec.default is not None and not spec.accepts_value(spec.default):
        raise AnnotatorError(f'default={spec.default!r} is not a valid value of "{name}".')
    return spec


def _validate_bounds(
    name: str, bounds: Sequence[float] | None
) -> tuple[float, float, float] | None:
    match bounds:
        case None:
            return None
        case [int() | float() as minimum, int() | float() as maximum, int() | float() as step] if (
            -math.inf < minimum < maximum < math.inf and 0 < step < math.inf
        ):
            return minimum, maximum, step
    raise AnnotatorError(
        f'The bounds of "{name}" must be (minimum, maximum, step), with minimum < maximum and '
        f"step > 0, got {bounds!r}."
    )
