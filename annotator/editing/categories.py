"""Edits of the project's category list.

Each edit is an operation of the project. If a `video` is given, it also appears in that video's
history, and can be undone from there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.editing import attribute_values
from annotator.editing.category_definitions import (
    adopt_dataset_ids,
    merge_attribute_specs,
    replace_attribute_specs,
    respell_attributes,
    validate_colour,
)
from annotator.storage.db import categories, operations, tracks
from annotator.storage.db.categories import CategoryList, normalize_name
from annotator.storage.db.operations import Operation
from annotator.storage.errors import AnnotatorError, NotFoundError
from annotator.storage.formats.categories import CategoryEntry, parse_categories
from annotator.storage.limits import MAX_CATEGORY_FILE_BYTES
from annotator.storage.records import Attributes, AttributeSpec, Category, Video
from annotator.validation import AnyPath


@dataclass(slots=True)
class _CategoryEdit:
    """An open transaction on the category list."""

    context: ProjectContext
    connection: sa.Connection
    operation: Operation
    category_list: CategoryList  # written on exit
    video_ids: set[int]  # the videos in whose history the operation appears

    def set_categories(self, new_categories: Sequence[Category]) -> None:
        self.category_list = replace(self.category_list, categories=new_categories)

    def replace_category(self, old: Category, new: Category) -> None:
        self.set_categories(
            [new if item.name == old.name else item for item in self.category_list.categories]
        )

    def remove_category(self, category: Category) -> None:
        self.set_categories(
            [item for item in self.category_list.categories if item.name != category.name]
        )

    def rewrite_values(
        self, old_name: str, new_name: str, update_attributes: Callable[[Attributes], Attributes]
    ) -> None:
        self.video_ids |= attribute_values.rewrite_values(
            self.context, self.connection, self.operation, (old_name, new_name), update_attributes
        )

    def check_unlocked(self, verb: str, name: str) -> None:
        if self.category_list.locked:
            raise AnnotatorError(f'Unlock the category list to {verb} "{name}".')


def get_category_list(context: ProjectContext, *, include_unnamed: bool = True) -> CategoryList:
    """Return the listed categories in order, followed by any others that tracks have."""
    with context.database.read() as connection:
        return categories.list_all_categories(connection, include_unnamed=include_unnamed)


def get_category(context: ProjectContext, name: str) -> Category:
    """Return the category `name`, ignoring case, or raise NotFoundError."""
    with context.database.read() as connection:
        return _get_category(connection, name)


def define_category(context: ProjectContext, entry: CategoryEntry, video: Video | None) -> None:
    """Add a category or update it. The attributes of `entry` replace the existing ones."""
    _define_categories(context, [entry], video, replace_attribute_specs)


def load_categories(context: ProjectContext, file: AnyPath | bytes, video: Video | None) -> int:
    """Add the definitions in a file, given by its path or content, and return their count."""
    if not isinstance(file, bytes):
        try:
            with Path(file).expanduser().open("rb") as stream:
                file = stream.read(MAX_CATEGORY_FILE_BYTES + 1)
        except OSError as error:
            raise AnnotatorError(f"Cannot read {error.filename}: {error.strerror}.") from error
    entries = parse_categories(file)
    _define_categories(context, entries, video, merge_attribute_specs)
    return len(entries)


def rename_category(context: ProjectContext, name: str, new_name: str, video: Video | None) -> None:
    """Rename a category in every video. If `new_name` is another category, merge the two."""
    new_name = normalize_name(new_name)
    with _edit_category_list(context, f"Rename every {name} to {new_name}", video) as edit:
        source = _get_category(edit.connection, name)
        target = edit.category_list.find_category(new_name)
        if target and target.name != source.name:
            category = replace(
                merge_attribute_specs(target, source.attributes),
                supercategory=target.supercategory or source.supercategory,
            )
            edit.remove_category(source)
            edit.replace_category(target, category)
        else:
            edit.check_unlocked("rename", source.name)
            new_id = tracks.get_or_create_category_id(edit.connection, new_name)
            category = replace(source, id=new_id, name=new_name)
            edit.replace_category(source, category)
        respell = partial(respell_attributes, category=category)
        edit.rewrite_values(source.name, category.name, respell)
        if target and target.name != source.name and category.attributes != target.attributes:
            edit.rewrite_values(target.name, target.name, respell)


def rename_choice(
    context: ProjectContext,
    category_name: str,
    attribute_name: str,
    choices: tuple[str, str],
    video: Video | None,
) -> None:
    """Rename the first of `choices` to the second, in the definition and in every stored value."""
    choice, new_choice = (normalize_name(text, "choice") for text in choices)
    with _edit_category_list(context, f"Rename every {choice} to {new_choice}", video) as edit:
        category = _get_category(edit.connection, category_name)
        spec = category.find_attribute(normalize_name(attribute_name, "attribute's name"))
        if spec is None or choice not in spec.choices:
            raise NotFoundError(
                f'The attribute "{attribute_name}" of "{category.name}" has no choice "{choice}".'
            )
        new_choices = (new_choice if item == choice else item for item in spec.choices)
        new_spec = replace(
            spec,
            choices=tuple(dict.fromkeys(new_choices)),
            default=new_choice if spec.default == choice else spec.default,
        )
        specs = tuple(new_spec if item is spec else item for item in category.attributes)
        edit.replace_category(category, replace(category, attributes=specs))

        def update_attributes(attributes: Attributes) -> Attributes:
            return {
                name: new_choice
                if value == choice and category.find_attribute(name) is spec
                else value
                for name, value in attributes.items()
            }

        edit.rewrite_values(category.name, category.name, update_attributes)


def remove_category(context: ProjectContext, name: str, video: Video | None) -> None:
    """Remove a category that no track has."""
    with _edit_category_list(context, f"Remove the category {name}", video) as edit:
        category = _get_category(edit.connection, name)
        edit.check_unlocked("remove", category.name)
        if tracks.list_category_tracks(edit.connection, category.name):
            raise AnnotatorError(f'Objects are labelled "{category.name}". Merge it into another.')
        edit.remove_category(category)


def lock_categories(context: ProjectContext, video: Video | None, *, locked: bool) -> None:
    """Lock the list, so that it rejects other categories and attributes, or unlock it."""
    label = f"{'Lock' if locked else 'Unlock'} the categories"
    with _edit_category_list(context, label, video) as edit:
        edit.category_list = replace(edit.category_list, locked=locked)


@contextmanager
def _edit_category_list(
    context: ProjectContext, label: str, video: Video | None
) -> Iterator[_CategoryEdit]:
    video_ids = set() if video is None else {context.resolve_video(video).id}
    label = categories.normalize_line(label, "category")
    with context.database.write() as connection:
        operation = operations.begin_operation(connection, None, context.author, label)
        category_list = categories.get_editable_list(connection)
        edit = _CategoryEdit(context, connection, operation, category_list, video_ids)
        yield edit
        categories.write_category_list(connection, operation, edit.category_list)
        operations.activate_operation(connection, operation, edit.video_ids)


def _get_category(connection: sa.Connection, name: str) -> Category:
    if category := categories.list_all_categories(connection).find_category(normalize_name(name)):
        return category
    raise NotFoundError(f'There is no category "{name}".')


def _define_categories(
    context: ProjectContext,
    entries: Sequence[CategoryEntry],
    video: Video | None,
    apply_specs: Callable[[Category, Sequence[AttributeSpec]], Category],
) -> None:
    """Add a category for each entry, or update the category of the same name."""
    names = [normalize_name(entry.name) for entry in entries]
    label = f"Define {names[0]}" if len(entries) == 1 else "Load categories"
    with _edit_category_list(context, label, video) as edit:
        categories.check_category_count(edit.connection, names)
        old_categories = edit.category_list.categories
        categories_by_key = {category.name.casefold(): category for category in old_categories}
        resolved_entries = []
        for name, entry in zip(names, entries, strict=True):
            category = categories_by_key.get(name.casefold())
            if category is None:
                edit.check_unlocked("add", name)
                category = categories.create_category(edit.connection, name)
            if entry.colour is not None:
                category = replace(category, colour=validate_colour(entry.colour))
            if entry.supercategory:
                supercategory = normalize_name(entry.supercategory, "supercategory")
                category = replace(category, supercategory=supercategory)
            if entry.attributes is not None:
                category = apply_specs(category, entry.attributes)
            categories_by_key[name.casefold()] = category
            resolved_entries.append(replace(entry, name=category.name))
        for old in old_categories:
            if (new := categories_by_key[old.name.casefold()]).attributes != old.attributes:
                attribute_values.check_values_stay_valid(context, edit.connection, old, new)
                edit.rewrite_values(old.name, old.name, partial(respell_attributes, category=new))
        edit.set_categories(list(categories_by_key.values()))
        # Loading has no summary in which to report renumbering.
        edit.category_list = adopt_dataset_ids(
            edit.category_list, old_categories, resolved_entries, may_renumber=False
        )
