"""GCR's configurations, click model names and text prompt normalization."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ..types import ModelError
from ..weights.hub import SAM_KIND
from ..weights.registry import list_added_weights

GCR_KIND = "gcr"
DEFAULT_CLICK_MODEL = "gcr"
DEFAULT_TEXT_MODEL = "siglip-base"
SHIPPED_WEIGHTS_PATH = Path(__file__).parent / "shipped" / "gcr.safetensors"
# The refiner's coordinates are "working pixels": those of the image scaled to fit these sides.
WORKING_LONGER_SIDE = 1333
WORKING_SHORTER_SIDE = 800
# Other datasets' names for COCO's categories, which DETR detects far better than OWL-ViT does.
_COCO_SYNONYMS = {
    **dict.fromkeys(("human", "pedestrian", "people"), "person"),
    **dict.fromkeys(("aeroplane", "plane"), "airplane"),
    **dict.fromkeys(("cellphone", "mobile phone"), "cell phone"),
    **dict.fromkeys(("television", "tvmonitor"), "tv"),
    "automobile": "car",
    "diningtable": "dining table",
    "fridge": "refrigerator",
    "lorry": "truck",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
}


class Configuration(StrEnum):
    """The refiner's source of features. The values are stored in weights files."""

    SHIPPED = "shipped"
    RESNET = "resnet-50"
    SAM_VIT = "sam-vit"


CONFIGURATION_TITLES = {
    Configuration.SHIPPED: "GCR-SAM on SAM 2.1 and detectors",
    Configuration.RESNET: "GCR on ResNet-50",
    Configuration.SAM_VIT: "GCR-SAM on SAM ViT",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class AblationConfig:
    """Switches for prototype selection and iterative refinement, for measuring each."""

    use_selection: bool = True
    use_refinement: bool = True


NO_ABLATION = AblationConfig()


def validate_click_model(name: str) -> str:
    """Return `name` if it is the default click model, an added refiner or an added SAM."""
    if name == DEFAULT_CLICK_MODEL:
        return name
    added_names = [
        weights.name for weights in list_added_weights() if weights.kind in (GCR_KIND, SAM_KIND)
    ]
    if name not in added_names:
        raise ModelError(
            f"The click model {name!r} is not one of "
            f"{', '.join([DEFAULT_CLICK_MODEL, *added_names])}. "
            "A file is added with `annotator weights add`."
        )
    return name


def normalize_text(category: str) -> str:
    """Convert a category name to a text prompt: `Traffic_Light` becomes `traffic light`."""
    text = " ".join(category.casefold().replace("_", " ").replace("-", " ").split())
    return _COCO_SYNONYMS.get(text, text)
