"""Attribute definitions in CVAT's notation, which category files and COCO exports also use.

CVAT stores every value as text. Each label declares its attributes with the fields `name`,
`input_type`, `mutable`, `default_value` and `values`.
"""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict

from ..errors import AnnotatorError
from ..records import Attributes, AttributeSpec, AttributeType, AttributeValue

RESERVED_PREFIX = "clicktrack_"  # of attributes that carry what CVAT has no field for

_TYPES_BY_INPUT_TYPE: dict[str, AttributeType] = {
    "select": "choice",
    "radio": "choice",
    "checkbox": "checkbox",
    "number": "number",
    "text": "text",
}
_TYPES_BY_VALUE_TYPE: dict[type, AttributeType] = {bool: "checkbox", str: "text"}
_FALLBACK_BOUNDS = (0, 1, 0.001)  # CVAT requires bounds, which `widen_specs` extends


class Declaration(TypedDict):
    """One attribute of a CVAT label."""

    name: str
    mutable: bool
    input_type: str
    default_value: str
    values: list[str]


def parse_declarations(declarations: Iterable[Mapping[str, Any]]) -> list[AttributeSpec]:
    """Parse a label's attributes, omitting the reserved ones.

    Raises:
        AnnotatorError: An `input_type` is unknown.
    """
    return [
        _parse_declaration(fields)
        for fields in declarations
        if not fields["name"].startswith(RESERVED_PREFIX)
    ]


def format_declaration(spec: AttributeSpec) -> Declaration:
    """Return CVAT's declaration of `spec`. Without a default, CVAT leaves missing values empty."""
    default = "" if spec.default is None else format_value(spec.default)
    input_type: str = spec.type
    match spec.type:
        case "choice":
            input_type, values = "radio" if spec.is_radio else "select", list(spec.choices)
        case "number":
            values = list(map(str, spec.bounds or _FALLBACK_BOUNDS))
        case "checkbox":
            default = default or "false"
            values = [default]
        case "text":
            values = [default]
    return Declaration(
        name=spec.name,
        mutable=spec.per_frame,
        input_type=input_type,
        default_value=default,
        values=values,
    )


def parse_value(text: str, attribute_type: AttributeType) -> AttributeValue | None:
    """Convert `text` to `attribute_type` if possible. Empty text means that there is no value."""
    if not text:
        return None
    if attribute_type == "checkbox":
        return text.strip().lower() == "true"
    number = _parse_number(text) if attribute_type == "number" else None
    return text if number is None else number


def format_value(value: AttributeValue) -> str:
    """Return `value` as CVAT stores it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def widen_specs(
    specs: dict[str, AttributeSpec], attributes: Attributes, *, per_frame: bool
) -> None:
    """Update `specs`, which are keyed by name, so that CVAT accepts each of `attributes`."""
    for name, value in attributes.items():
        value_type = _TYPES_BY_VALUE_TYPE.get(type(value), "number")
        spec = specs.get(name) or AttributeSpec(name, value_type)
        if per_frame and not spec.per_frame:
            spec = replace(spec, per_frame=True)
        if spec.type == "choice" and isinstance(value, str) and "\n" not in value:
            if value and value not in spec.choices:
                spec = replace(spec, choices=(*spec.choices, value))
        elif spec.type not in (value_type, "text"):
            spec = AttributeSpec(name, "text", per_frame=spec.per_frame, default=spec.default)
        elif spec.type == "number" and not isinstance(value, str):
            minimum, maximum, step = spec.bounds or _FALLBACK_BOUNDS
            if not minimum <= value <= maximum:
                spec = replace(spec, bounds=(min(minimum, value), max(maximum, value), step))
        specs[name] = spec


def _parse_declaration(fields: Mapping[str, Any]) -> AttributeSpec:
    name, input_type = fields["name"].strip(), str(fields.get("input_type")).strip().casefold()
    if input_type not in _TYPES_BY_INPUT_TYPE:
        raise AnnotatorError(
            f"The input_type of {name!r} must be one of: {', '.join(_TYPES_BY_INPUT_TYPE)}."
        )
    attribute_type = _TYPES_BY_INPUT_TYPE[input_type]
    values = tuple(filter(None, (str(value).strip() for value in fields.get("values", ()))))
    raw_default = fields.get("default_value")
    default_text = "" if raw_default is None else format_value(raw_default).strip()
    spec = AttributeSpec(
        name,
        attribute_type,
        choices=values if attribute_type == "choice" else (),
        per_frame=bool(fields.get("mutable")),
        bounds=_parse_bounds(values) if attribute_type == "number" else None,
        is_radio=input_type == "radio",
    )
    default = parse_value(default_text, attribute_type)
    # An unchecked checkbox is what `format_declaration` writes for no default.
    has_default = default is not None and default is not False and spec.accepts_value(default)
    return replace(spec, default=default) if has_default else spec


def _parse_bounds(values: Iterable[str]) -> tuple[float, float, float] | None:
    """Parse the minimum, maximum and step, which older versions of CVAT join into one value."""
    match [_parse_number(text) for text in re.split("[,;]", ",".join(values))]:
        case [int() | float() as minimum, int() | float() as maximum, int() | float() as step]:
            bounds = minimum, maximum, step
            return bounds if minimum < maximum and step > 0 and bounds != _FALLBACK_BOUNDS else None
    return None


def _parse_number(text: str) -> float | None:
    for number_type in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := number_type(text)):
                return number
    return None
