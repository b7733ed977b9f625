"""Ignored shapes: regions that count as neither an object nor background.

MOT's ignore flag and COCO's crowds are this one concept. It is stored as a checkbox attribute of a
track or of a shape, under the name that the source format gives it.
"""

from .records import Attributes, AttributeValue

CROWD_FLAG = "iscrowd"  # COCO and YouTube-VIS
IGNORED_FLAG = "ignored"  # MOT

_FLAG_NAMES = frozenset({CROWD_FLAG, IGNORED_FLAG, "is_crowd"})  # the last is CVAT's
_TRUE_VALUES = (True, "true", "1")  # an undeclared attribute in CVAT's XML is text


def is_ignore_flag(name: str) -> bool:
    """Return whether the attribute `name` marks a track or shape as ignored."""
    return name.casefold() in _FLAG_NAMES


def get_ignore_flags(attributes: Attributes) -> dict[str, AttributeValue]:
    """Return those of `attributes` that are ignore flags, whether true or false."""
    return {name: value for name, value in attributes.items() if is_ignore_flag(name)}


def is_ignored(*attribute_levels: Attributes) -> bool:
    """Return whether an ignore flag is true. Pass a track's attributes, then its shape's.

    A flag in a later level overrides one of the same name in an earlier level.
    """
    flags = {
        name.casefold(): value
        for attributes in attribute_levels
        for name, value in attributes.items()
        if is_ignore_flag(name)
    }
    return any(value in _TRUE_VALUES for value in flags.values())
