"""The limits on input, shared by the page, the HTTP API, Python and imports.

A limit applies to new input, never to stored data. An edit of a record that already exceeds one is
rejected only if it would grow the record. `docs/reference/limits.md` lists the values.
"""

import sys
from collections.abc import Mapping

from .errors import LimitError

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30

# Videos
MAX_SIDE = 12_000  # pixels
MAX_FRAMES = 5_000_000

# Text, in characters
MAX_NAME_LENGTH = 100  # of a category, an attribute or a choice
MAX_TEXT_LENGTH = 2000  # of a description, a comment or an attribute's value

# Categories, attributes and comments
MAX_CATEGORY_COUNT = 5000
MAX_CATEGORY_LIST_LENGTH = 4_000_000  # characters in all attribute names and choices
MAX_ATTRIBUTE_COUNT = 50  # of a category, a track or a shape
MAX_CHOICE_COUNT = 500
MAX_COMMENT_COUNT = 10_000  # on one video

# Polygons and brush strokes
MAX_STROKE_POINTS = 10_000
MAX_OUTLINE_LENGTH = 5_000_000  # pixels; pycocotools allocates 40 bytes for each
MAX_BRUSH_RADIUS = 1000  # pixels
MAX_BRUSH_AREA = 2_000_000_000  # pixels painted, counting each time that one is painted again

# Request bodies
MAX_SIGN_IN_BODY_BYTES = 4 * _KIB
MAX_JSON_BODY_BYTES = 2 * _MIB
MAX_CATEGORY_FILE_BYTES = 4 * _MIB
MAX_UPLOAD_BYTES = 64 * _GIB  # files that are added by path have no limit

# One import
MAX_SHAPES = 2_000_000  # including absent and interpolated shapes
MAX_MASK_BYTES = _GIB  # of compressed RLE
MAX_SHAPE_ATTRIBUTE_LENGTH = 500_000_000  # characters in the names and values on all shapes

# Dataset files
MAX_PATH_DEPTH = 32  # components in the path of an extracted or uploaded file
MAX_ZIP_MEMBERS = 500_000
MAX_COMPRESSION_RATIO = 200  # extracted size over archive size
RATIO_EXEMPT_BYTES = 64 * _MIB  # an archive that extracts to at most this may have any ratio
MAX_JSON_ENTRY_LENGTH = 64 * _MIB  # characters
MAX_JSON_CONTAINERS = 2_000_000  # lists and objects in one entry; each takes far more than its text
MAX_XML_FRAGMENT_BYTES = 32 * _MIB
MAX_XML_FRAGMENT_ELEMENTS = 500_000
MAX_XML_DEPTH = 32
MAX_YAML_CHARACTERS = _MIB
MAX_LINE_LENGTH = 16 * _MIB  # characters
MAX_FIELDS_PER_LINE = 1_000_000
MAX_LIST_LINES = 500_000  # in a file of names or settings


def check_limit(value: int, limit: int, subject: str, unit: str, *, stored_value: int = 0) -> None:
    """Raise LimitError if `value` exceeds both `limit` and `stored_value`.

    Args:
        value: The size or count that the input would result in.
        limit: The largest permitted `value`.
        subject: The start of the error message, such as "The comment".
        unit: What `value` counts, in the plural.
        stored_value: The size or count before the edit, which may exceed `limit` already.
    """
    if value > max(limit, stored_value):
        raise LimitError(f"{subject} can have at most {limit:,} {unit}, not {value:,}.")


def check_attributes(attributes: Mapping[str, object]) -> int:
    """Raise LimitError if the new `attributes` of a track or shape exceed a limit.

    Returns:
        The number of characters in their names and text values.
    """
    check_attribute_count(len(attributes))
    total_length = 0
    for name, value in attributes.items():
        check_limit(len(name), MAX_NAME_LENGTH, "An attribute's name", "characters")
        total_length += len(name)
        if isinstance(value, str):
            check_limit(len(value), MAX_TEXT_LENGTH, f'The attribute "{name}"', "characters")
            total_length += len(value)
        elif isinstance(value, int):  # a larger one is infinite in JavaScript
            check_limit(value.bit_length(), sys.float_info.max_exp - 1, f'"{name}"', "bits")
    return total_length


def check_attribute_count(count: int, *, stored_count: int = 0) -> None:
    """Raise LimitError if a track or shape with `stored_count` attributes cannot have `count`."""
    subject = "An object or shape"
    check_limit(count, MAX_ATTRIBUTE_COUNT, subject, "attributes", stored_value=stored_count)
