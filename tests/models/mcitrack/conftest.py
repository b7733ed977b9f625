import pytest

from annotator.models.mcitrack.config import VARIANTS
from annotator.models.mcitrack.modeling.checkpoint import build_model_from_tensors
from tests.support.mcitrack_weights import make_seeded_weights
from tests.support.requirements import SHARED_DATA, require


@pytest.fixture(scope="session")
def reference_directory():
    """The authors' state dict keys, and their outputs for the seeded weights."""
    directory = SHARED_DATA.parent / "mcitrack"
    require(directory.is_dir(), "MCITrack's references are not in ../shared/mcitrack")
    return directory


@pytest.fixture(scope="session")
def t224_model():
    return build_model_from_tensors(make_seeded_weights(VARIANTS["t224"]))
