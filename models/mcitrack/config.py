"""The variants of MCITrack, and the published update settings for each benchmark."""

from dataclasses import dataclass
from typing import NamedTuple

KIND = "mcitrack"  # of added weights
DOWNLOAD_PAGE = "https://drive.google.com/drive/folders/1x6hTaBpF8dO_G8TsBn9z-or7FtKBF1mb"
PATCH_SIZE = 16  # pixels along a token's side
SEARCH_TO_TEMPLATE_AREA = 4  # a search crop has twice the side of a template
TEMPLATE_COUNT = 5
STAGE_COUNT = 4
STATE_SIZE = 16
IDENTITY_UNCERTAIN_SCORE = 0.2  # below this peak score, the box may be on another object


@dataclass(frozen=True, slots=True, kw_only=True)
class Variant:
    """The dimensions of one model size."""

    name: str
    search_side: int  # in pixels
    width: int  # channels of a token
    stem_blocks: int  # in each of the stem's two stages
    main_blocks: int
    head_width: int = 256

    @property
    def template_side(self) -> int:
        """The side of a template, in pixels."""
        return self.search_side // 2

    @property
    def grid_size(self) -> int:
        """The number of tokens along a search crop's side."""
        return self.search_side // PATCH_SIZE

    @property
    def position_count(self) -> int:
        """The number of tokens in a search crop and one template."""
        return self.grid_size**2 + self.grid_size**2 // SEARCH_TO_TEMPLATE_AREA

    @property
    def state_shape(self) -> tuple[int, int, int]:
        """The shape of one stage's Mamba state, for one object."""
        return self.grid_size**2, 2 * self.width, STATE_SIZE

    @property
    def weights_name(self) -> str:
        """The default name of this variant's added weights."""
        return f"{KIND}-{self.name}"

    @property
    def title(self) -> str:
        """The name that users see."""
        return f"MCITrack-{self.name.upper()}"


class UpdateSettings(NamedTuple):
    """When a track updates its templates and keeps its Mamba states."""

    template_threshold: float  # a frame of higher confidence joins the template bank
    state_threshold: float  # a frame of lower confidence resets the Mamba states
    update_interval: int  # frames between updates of the active templates
    bank_capacity: int


PUBLISHED_VARIANTS = (
    Variant(name="t224", search_side=224, width=384, stem_blocks=1, main_blocks=12),
    Variant(name="s224", search_side=224, width=384, stem_blocks=2, main_blocks=20),
    Variant(name="b224", search_side=224, width=512, stem_blocks=3, main_blocks=24),
    Variant(name="l224", search_side=224, width=768, stem_blocks=2, main_blocks=40),
    Variant(name="l384", search_side=384, width=768, stem_blocks=2, main_blocks=40),
)
# Not one of the paper's: it is small enough to train on a CPU.
MINI_VARIANT = Variant(
    name="m96", search_side=96, width=64, stem_blocks=1, main_blocks=4, head_width=64
)
VARIANTS = {variant.name: variant for variant in (*PUBLISHED_VARIANTS, MINI_VARIANT)}

DEFAULT_BENCHMARK = "lasot"
_ANY_VARIANT = ""
BENCHMARK_SETTINGS = {
    "lasot": {
        _ANY_VARIANT: UpdateSettings(0.8, 0.88, 70, 500),
        "l224": UpdateSettings(0.75, 0.7, 40, 500),
        "l384": UpdateSettings(0.8, 0.92, 25, 500),
    },
    "lasot-ext": {
        _ANY_VARIANT: UpdateSettings(0.85, 0.97, 50, 500),
        "l224": UpdateSettings(0.7, 0.8, 90, 500),
    },
    "trackingnet": {_ANY_VARIANT: UpdateSettings(0.5, 0.9, 20, 200)},
    "tnl2k": {_ANY_VARIANT: UpdateSettings(0.5, 0.9, 20, 500)},
    "nfs": {
        _ANY_VARIANT: UpdateSettings(0.8, 0.92, 90, 500),
        "l384": UpdateSettings(0.85, 0.75, 25, 500),
    },
    "uav123": {
        _ANY_VARIANT: UpdateSettings(0.2, 0.91, 1, 400),
        "l224": UpdateSettings(0.65, 0.85, 25, 500),
        "l384": UpdateSettings(0.4, 0.88, 40, 500),
    },
    "vot20": {
        _ANY_VARIANT: UpdateSettings(0.4, 0.94, 1, 500),
        "l224": UpdateSettings(0.35, 0.94, 10, 500),
        "l384": UpdateSettings(0.6, 0.92, 10, 500),
    },
    "got10k": {
        _ANY_VARIANT: UpdateSettings(0.2, 0.92, 1, 500),
        "t224": UpdateSettings(0.5, 0.88, 1, 100),
        "l224": UpdateSettings(0.5, 0.88, 1, 100),
        "l384": UpdateSettings(0.75, 0.9, 1, 500),
    },
}


def get_update_settings(variant: Variant, benchmark: str = DEFAULT_BENCHMARK) -> UpdateSettings:
    """Return the authors' settings for `variant` on `benchmark`."""
    settings_by_variant = BENCHMARK_SETTINGS[benchmark]
    return settings_by_variant.get(variant.name, settings_by_variant[_ANY_VARIANT])
