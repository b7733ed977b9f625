"""The categories of an import: matching their names to the project's, and adding definitions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import sqlalchemy as sa

from annotator.editing.category_definitions import (
    adopt_dataset_ids,
    merge_attribute_specs,
    respell_attributes,
    validate_colour,
)
from annotator.storage.category_ids import get_export_ids
from annotator.storage.db import categories
from annotator.storage.db.categories import CategoryList, normalize_name
from annotator.storage.db.operations import Operation
from annotator.storage.errors import AnnotatorError, LimitError
from annotator.storage.formats import ParsedDataset
from annotator.storage.formats.categories import CategoryEntry
from annotator.storage.formats.common.track_builder import ImportStats, ParsedTrack
from annotator.storage.formats.types import format_count, format_list
from annotator.storage.limits import check_attributes
from annotator.storage.records import UNNAMED_CATEGORY, Attributes, Category

_MAX_ITEMS_NAMED = 10  # in a sentence of the summary; the rest are counted


@dataclass(frozen=True, slots=True)
class ImportedCategories:
    """The categories that a dataset declares or uses.

    Attributes:
        entries: The declarations, with valid names. Several can have the same name.
        used_names: The names that the dataset's tracks have.
        may_renumber: Whether the declared ids outrank a project's consecutive ones.
    """

    entries: Sequence[CategoryEntry]
    used_names: frozenset[str]
    may_renumber: bool


def resolve_categories(
    connection: sa.Connection, dataset: ParsedDataset, stats: ImportStats
) -> ImportedCategories:
    """Validate the dataset's categories, and update its tracks to the project's spelling.

    Raises:
        AnnotatorError: A track's category is invalid or is new while the list is locked, or the
            project would have too many categories.
    """
    new_names = _number_case_variants(
        [entry.name for entry in entries] for entries in stats.category_lists
    )
    renames = [f'"{name}" as "{new_name}"' for name, new_name in new_names.items()]
    default_category = stats.options.category
    tracks = [track for video in dataset.videos for track in video.tracks]
    # Only a single numbered class takes `default_category`: several would be merged by it.
    if default_category and len(stats.unnamed_classes) == 1:
        new_names |= dict.fromkeys(stats.unnamed_classes, default_category)
    elif default_category and all(track.category for track in tracks):
        stats.add_note(
            f"The category {default_category!r} was not used: the dataset names or numbers its own."
        )
    if not default_category and (empty_count := sum(track.category == "" for track in tracks)):
        template = f"Gave the category {UNNAMED_CATEGORY!r} to {{}} whose category is empty."
        stats.add_warning(template, "object", count=empty_count)
    unnamed_entries = sorted(
        stats.unnamed_classes.values(), key=lambda entry: list(entry.dataset_ids.values())
    )
    all_entries = [
        entry for entries in (*stats.category_lists, unnamed_entries) for entry in entries
    ]
    entries = []
    for entry in all_entries:
        with suppress(AnnotatorError):  # an invalid name that a track uses is rejected below
            entries.append(
                replace(entry, name=normalize_name(new_names.get(entry.name, entry.name)))
            )
    category_list = categories.list_all_categories(connection)
    _resolve_track_names(category_list, tracks, entries, new_names, default_category)
    entries, attribute_renames = _separate_attribute_variants(entries, tracks)
    if renames := renames + attribute_renames:
        stats.add_note(f"Read {_format_items(renames)}, since names here ignore case.")
    if invalid_count := len(all_entries) - len(entries):
        stats.add_warning("Left out {}.", "invalid category name", count=invalid_count)
    imported = ImportedCategories(
        entries=entries,
        used_names=frozenset(track.category for track in tracks if track.category),
        # Bare class numbers and a model's output are no authority on a project's numbering.
        may_renumber=not (stats.has_predictions or stats.unnamed_classes),
    )
    _check_category_count(connection, category_list, imported)
    merged_list, _ = _merge_definitions(category_list, imported)
    categories.check_list_limits(merged_list.categories, category_list.categories)
    _respell_track_attributes(tracks, merged_list)
    return imported


def write_categories(
    connection: sa.Connection,
    operation: Operation,
    imported: ImportedCategories,
    stats: ImportStats,
) -> None:
    """Add the dataset's definitions and ids to the list, and note in `stats` what differs."""
    old_list = categories.get_editable_list(connection)
    _check_category_count(connection, old_list, imported)  # others may have been added since
    new_list, warnings = _merge_definitions(old_list, imported)
    new_categories = [
        category if category.id else _create_category(connection, category)
        for category in new_list.categories
    ]
    names_by_key = {category.name.casefold(): category.name for category in new_categories}
    entries = [
        replace(entry, name=names_by_key[entry.name.casefold()])
        for entry in imported.entries
        if entry.name.casefold() in names_by_key
    ]
    new_list = adopt_dataset_ids(
        replace(new_list, categories=new_categories),
        old_list.categories,
        entries,
        may_renumber=imported.may_renumber,
    )
    if new_list != old_list:
        categories.write_category_list(connection, operation, new_list)
    id_warnings = _describe_renumbering(old_list.categories, new_list.categories, entries)
    for warning in (*warnings, *id_warnings):
        stats.add_note(warning)


def _check_category_count(
    connection: sa.Connection, category_list: CategoryList, imported: ImportedCategories
) -> None:
    if not category_list.locked:  # a locked list gains none
        names = [*imported.used_names, *(entry.name for entry in imported.entries)]
        categories.check_category_count(connection, names)


def _resolve_track_names(
    category_list: CategoryList,
    tracks: Iterable[ParsedTrack],
    entries: Sequence[CategoryEntry],
    new_names: Mapping[str, str],
    default_category: str | None,
) -> None:
    """Validate the tracks' text and attributes, and spell the categories as the project does."""
    project_names = {
        category.name.casefold(): category.name for category in category_list.categories
    }
    spellings = {entry.name.casefold(): entry.name for entry in reversed(entries)} | project_names
    for track in tracks:
        name = new_names.get(track.category or "", track.category)
        try:
            name = normalize_name(name or default_category or UNNAMED_CATEGORY)
            if name.casefold() not in project_names:
                category_list.check_accepts_new_name(name)
            track.category = spellings.setdefault(name.casefold(), name)
            track.description = categories.normalize_line(track.description, "description")
            check_attributes(track.attributes)
        except AnnotatorError as error:
            raise track.location.make_error(error) from error


def _number_case_variants(name_lists: Iterable[Sequence[str]]) -> dict[str, str]:
    """Return a distinct name for each that differs only in case from another of the same list.

    Such a list distinguishes them, as "A" and "a" in a dataset of letters.
    """
    first_spellings: dict[str, str] = {}
    variants: dict[str, None] = {}
    for names in name_lists:
        spelling_counts = Counter(name.casefold() for name in set(names))
        for name in names:
            first_spelling = first_spellings.setdefault(name.casefold(), name)
            if name != first_spelling and spelling_counts[name.casefold()] > 1:
                variants[name] = None
    suffixes = {name.casefold(): count(2) for name in variants}
    new_names = {}
    for name in variants:
        candidates = (f"{name} ({suffix})" for suffix in suffixes[name.casefold()])
        new_names[name] = next(
            item for item in candidates if item.casefold() not in first_spellings
        )
    return new_names


def _separate_attribute_variants(
    entries: Sequence[CategoryEntry], tracks: Iterable[ParsedTrack]
) -> tuple[list[CategoryEntry], list[str]]:
    """Rename the attributes of a category that differ only in case, and their values in `tracks`.

    Returns:
        The updated entries, and a description of each rename.
    """
    new_entries = []
    renames_by_key: dict[str, dict[str, str]] = {}
    for entry in entries:
        specs = entry.attributes or ()
        if renames := _number_case_variants([[spec.name for spec in specs]]):
            renames_by_key.setdefault(entry.name.casefold(), {}).update(renames)
            new_specs = [replace(spec, name=renames.get(spec.name, spec.name)) for spec in specs]
            entry = replace(entry, attributes=new_specs)
        new_entries.append(entry)
    for track in tracks:
        if track_renames := renames_by_key.get((track.category or "").casefold()):
            track.map_attributes(partial(_rename_keys, new_names=track_renames))
    descriptions = [
        f'the attribute "{name}" as "{new_name}"'
        for renames in renames_by_key.values()
        for name, new_name in renames.items()
    ]
    return new_entries, descriptions


def _rename_keys(attributes: Attributes, new_names: Mapping[str, str]) -> Attributes:
    return {new_names.get(name, name): value for name, value in attributes.items()}


def _respell_track_attributes(tracks: Iterable[ParsedTrack], category_list: CategoryList) -> None:
    by_key = {item.name.casefold(): item for item in category_list.categories if item.attributes}
    for track in tracks:
        if category := by_key.get((track.category or "").casefold()):
            track.map_attributes(partial(respell_attributes, category=category))


def _merge_definitions(
    category_list: CategoryList, imported: ImportedCategories
) -> tuple[CategoryList, list[str]]:
    """Return the list with the dataset's definitions, and warnings. New categories have id 0."""
    categories_by_key = {
        category.name.casefold(): category for category in category_list.categories
    }
    spellings = {name.casefold(): name for name in imported.used_names}
    omissions: dict[str, None] = {}  # an ordered set
    locked_names: dict[str, None] = {}
    for entry in imported.entries:
        key = entry.name.casefold()
        old_category = categories_by_key.get(key)
        category = old_category or Category(0, spellings.get(key, entry.name), colour="")
        category, errors = _merge_entry(category, entry)
        if not category_list.locked:
            categories_by_key[key] = category
            omissions |= dict.fromkeys(errors)
        elif errors or not old_category or category.attributes != old_category.attributes:
            locked_names[f'"{category.name}"'] = None
    warnings = [
        f"Left out a definition, and kept its values: {error}"
        for error in list(omissions)[:_MAX_ITEMS_NAMED]
    ]
    if (unnamed_count := len(omissions) - _MAX_ITEMS_NAMED) > 0:
        warnings.append(f"Left out {format_count(unnamed_count, 'more definition')}.")
    if locked_names:
        warnings.append(
            f"Left out the dataset's definition of {_format_items(list(locked_names))}, since the "
            "category list is locked."
        )
    return replace(category_list, categories=list(categories_by_key.values())), warnings


def _merge_entry(category: Category, entry: CategoryEntry) -> tuple[Category, list[str]]:
    """Add what `entry` defines and `category` lacks. Return it, and why any part was rejected."""
    errors = []
    try:
        if entry.colour:
            recoloured = replace(category, colour=validate_colour(entry.colour))
            is_first_choice = category.has_default_colour and not recoloured.has_default_colour
            category = recoloured if is_first_choice or not category.colour else category
        if entry.supercategory and not category.supercategory:
            supercategory = normalize_name(entry.supercategory, "supercategory")
            category = replace(category, supercategory=supercategory)
    except AnnotatorError as error:
        errors.append(str(error))
    for spec in entry.attributes or ():
        try:
            category = merge_attribute_specs(category, [spec])
        except LimitError:
            raise
        except AnnotatorError as error:
            errors.append(str(error))
    return category, errors


def _create_category(connection: sa.Connection, category: Category) -> Category:
    created = categories.create_category(connection, category.name)
    return replace(category, id=created.id, colour=category.colour or created.colour)


def _describe_renumbering(
    old_categories: Sequence[Category],
    new_categories: Sequence[Category],
    entries: Sequence[CategoryEntry],
) -> Iterator[str]:
    """Yield, for each scheme, the ids of the dataset and of the project that exports change."""
    for scheme in dict.fromkeys(scheme for entry in entries for scheme in entry.dataset_ids):
        new_ids = get_export_ids(new_categories, scheme)
        declared_ids = dict.fromkeys(
            (entry.name, entry.dataset_ids[scheme])
            for entry in entries
            if scheme in entry.dataset_ids
        )
        project_ids = get_export_ids(old_categories, scheme).items()
        for owner, old_ids in (("dataset", declared_ids), ("project", project_ids)):
            changes = [
                f'"{name}" from {old_id} to {new_ids[name]}'
                for name, old_id in old_ids
                if old_id != new_ids[name]
            ]
            if changes:
                yield (
                    f"For {scheme} exports, renumbered the {owner}'s {_format_items(changes)}. "
                    "Every object keeps its category."
                )


def _format_items(items: Sequence[str]) -> str:
    other_count = len(items) - _MAX_ITEMS_NAMED
    others = [format_count(other_count, "other")] if other_count > 0 else []
    return format_list([*items[:_MAX_ITEMS_NAMED], *others])
