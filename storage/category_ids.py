"""The ids that exports give to categories.

In each `IdScheme`, either every category of a project has a stored id or none has. Without stored
ids, an export numbers its categories consecutively. The first dataset that is imported in a scheme
makes the project store them, and from then on a category keeps its id.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .records import Category, IdScheme

# YOLO and MOT list a name for every id up to the highest. JavaScript's integers limit the others.
VALID_IDS = {
    IdScheme.COCO: range(2**53),
    IdScheme.YOUTUBE_VIS: range(2**53),
    IdScheme.YOLO: range(10_000),
    IdScheme.MOT: range(1, 10_000),
}
# The two formats have the same `categories` list, so one without stored ids uses the other's.
_RELATED_SCHEMES = {IdScheme.COCO: IdScheme.YOUTUBE_VIS, IdScheme.YOUTUBE_VIS: IdScheme.COCO}


def get_first_id(scheme: IdScheme) -> int:
    """Return the id at which consecutive numbering starts in `scheme`."""
    return 0 if scheme is IdScheme.YOLO else 1


def get_export_ids(categories: Sequence[Category], scheme: IdScheme) -> dict[str, int]:
    """Return the id of each of `categories` in `scheme`, by name."""
    for source in (scheme, _RELATED_SCHEMES.get(scheme, scheme)):
        if all(source in category.dataset_ids for category in categories):
            return {category.name: category.dataset_ids[source] for category in categories}
    return {category.name: index for index, category in enumerate(categories, get_first_id(scheme))}


def compute_next_ids(
    categories: Sequence[Category], next_ids: Mapping[IdScheme, int]
) -> dict[IdScheme, int]:
    """Return `next_ids`, each raised above every id that `categories` have in its scheme."""
    return {
        scheme: max([next_id, *(item.dataset_ids.get(scheme, -1) + 1 for item in categories)])
        for scheme, next_id in next_ids.items()
    }


def assign_missing_ids(
    categories: Sequence[Category], next_ids: Mapping[IdScheme, int]
) -> list[Category]:
    """Return `categories`, each with an id in every scheme of `next_ids`."""
    numbered_categories = list(categories)
    for scheme, next_id in compute_next_ids(categories, next_ids).items():
        indices = (index for index, item in enumerate(categories) if scheme not in item.dataset_ids)
        for dataset_id, index in enumerate(indices, next_id):
            numbered_categories[index] = set_id(numbered_categories[index], scheme, dataset_id)
    return numbered_categories


def set_id(category: Category, scheme: IdScheme, dataset_id: int) -> Category:
    """Return `category` with `dataset_id` as its id in `scheme`."""
    return replace(category, dataset_ids={**category.dataset_ids, scheme: dataset_id})
