"""Downloads of models at pinned revisions, and the directory that stores them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..types import ModelError, Progress
from .checksums import find_invalid_files
from .pinned_checksums import CHECKSUMS_BY_REPOSITORY
from .staging import delete_abandoned_directories, delete_path, lock_partial_directory

MODEL_FILES = ("config.json", "model.safetensors")  # required in transformers' layout
_REVISION_PREFIX_LENGTH = 8  # in a download's directory name
_MIN_REPORTED_BYTES = 10**7  # a smaller file gets no progress bar


@dataclass(frozen=True, slots=True)
class HubModel:
    """A Hugging Face repository at one commit."""

    repository: str
    revision: str
    checksums: Mapping[str, str]  # the SHA-256 of each file to download, by name


def _pin_model(repository: str, revision: str) -> HubModel:
    return HubModel(repository, revision, CHECKSUMS_BY_REPOSITORY[repository])


SAM_MODELS = {
    "sam2.1-tiny": _pin_model(
        "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
    ),
    "sam2.1-small": _pin_model(
        "facebook/sam2.1-hiera-small", "ee5bba1d82bb8749febdf90f45e84b687142ba03"
    ),
    "sam2.1-base-plus": _pin_model(
        "facebook/sam2.1-hiera-base-plus", "b7320756a13354e7530a63935656d35b2f91a290"
    ),
    "sam2.1-large": _pin_model(
        "facebook/sam2.1-hiera-large", "665f8e2ad61cf5f53d65644ff27c8ee525124610"
    ),
}
OPEN_VOCABULARY_MODELS = {
    "owlvit-base": _pin_model(
        "google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
    ),
}
DETECTOR_MODELS = {
    "detr-resnet-50": _pin_model(
        "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
    ),
}
# Only the paper's configurations of GCR use these.
BACKBONE_MODELS = {
    "resnet-50": _pin_model("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
}
TEXT_MODELS = {
    "siglip-base": _pin_model(
        "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    ),
}
DEFAULT_SAM_MODEL = "sam2.1-tiny"
DEFAULT_WORD_MODEL = "owlvit-base"
DETECTOR_MODEL = "detr-resnet-50"
SAM_KIND = "sam"  # of added weights: the original SAM


def get_weights_directory() -> Path:
    """Return the directory of downloads, added weights and converted networks."""
    if directory := os.environ.get("ANNOTATOR_WEIGHTS"):
        return Path(directory).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("clicktrack-annotator")


def resolve_model(name_or_path: str, known_models: dict[str, HubModel]) -> str:
    """Return a known model's name unchanged, or a model directory's absolute path.

    Raises:
        ModelError: If `name_or_path` is neither, so that `fetch_model` could never find it.
    """
    if name_or_path in known_models:
        return name_or_path
    directory = Path(name_or_path).expanduser().resolve()
    try:
        file_names = {path.name for path in directory.iterdir()}
    except OSError as error:
        raise ModelError(
            f"The model {name_or_path!r} is neither a directory nor one of "
            f"{', '.join(known_models)}: {error.strerror}."
        ) from error
    for file_name in MODEL_FILES:
        if file_name not in file_names:
            raise ModelError(f"The model directory {directory} has no {file_name}.")
    return str(directory)


def fetch_model(name_or_path: str, known_models: dict[str, HubModel], progress: Progress) -> Path:
    """Return the directory of a model in transformers' layout.

    The files of a known model are verified, and downloaded if they are missing or damaged.

    Raises:
        ModelError: If the model is unknown, or a file cannot be downloaded intact.
    """
    if name_or_path not in known_models:
        return Path(resolve_model(name_or_path, known_models))
    model = known_models[name_or_path]
    directory_name = f"{name_or_path}-{model.revision[:_REVISION_PREFIX_LENGTH]}"
    directory = get_weights_directory() / directory_name
    invalid_names: list[str] = []
    try:
        if invalid_names := find_invalid_files(directory, model.checksums):
            _download_invalid_files(model, directory, progress)
    except Exception as error:  # the hub's client raises many unrelated types
        cause = str(error).partition("\n")[0]
        if invalid_names and directory.is_dir():
            cause = f"{cause} Missing or damaged there: {', '.join(invalid_names)}."
        raise ModelError(
            f"Cannot download the model {model.repository} into {directory}: {cause}"
        ) from error
    return directory


def _download_invalid_files(model: HubModel, directory: Path, progress: Progress) -> None:
    """Move verified downloads into `directory`, unless another process has done so meanwhile."""
    delete_abandoned_directories(directory.parent)
    with lock_partial_directory(directory) as partial_directory:
        invalid_names = find_invalid_files(directory, model.checksums)
        for name in invalid_names:
            _download_file(model, name, partial_directory, progress)
            if find_invalid_files(partial_directory, {name: model.checksums[name]}):
                raise ModelError(f"the SHA-256 of the downloaded {name} is not the pinned one.")
        directory.mkdir(exist_ok=True)
        for name in invalid_names:
            (partial_directory / name).replace(directory / name)
        delete_path(directory / ".cache")  # the hub client's metadata and partial downloads


def _download_file(model: HubModel, name: str, output_directory: Path, progress: Progress) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download
    from tqdm.auto import tqdm

    message = f"Downloading {model.repository}"

    class ReportingBar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            options.update(disable=False, leave=False, gui=True)  # a "gui" bar prints nothing
            super().__init__(*args, **options)

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if self.unit == "B" and self.total and self.total >= _MIN_REPORTED_BYTES:
                progress(message, min(1.0, self.n / self.total))

    progress(message, None)
    hf_hub_download(
        model.repository,
        name,
        revision=model.revision,
        local_dir=output_directory,
        tqdm_class=ReportingBar,
    )
