"""The keys and metadata of a GCR weights file, which users' trained files depend on."""

import json

import pytest
import torch

from annotator.models.gcr.checkpoint import GcrMetadata, GcrModel, load_gcr_model, save_gcr_model
from annotator.models.gcr.config import SHIPPED_WEIGHTS_PATH, Configuration
from annotator.models.types import ModelError
from annotator.models.weights.checkpoints import read_tensors, write_tensors


def test_saving_the_shipped_model_reproduces_its_file(tmp_path):
    path = tmp_path / "copy.safetensors"
    expected_tensors, expected_metadata = read_tensors(SHIPPED_WEIGHTS_PATH)
    save_gcr_model(load_gcr_model(SHIPPED_WEIGHTS_PATH), path, "gcr-shipped")
    tensors, metadata = read_tensors(path)
    assert json.loads(metadata["gcr"]) == json.loads(expected_metadata["gcr"])
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)


def test_resnet_model_has_fixed_key_prefixes():
    with torch.device("meta"):
        keys = GcrModel(GcrMetadata(configuration=Configuration.RESNET, text_dim=4)).state_dict()
    assert {".".join(key.split(".")[:2]) for key in keys} == {
        "pyramid.network",
        "refiner.from_text",
        "refiner.move_prototypes",
        "refiner.refinements",
        "refiner.score_prototypes",
        "refiner.wordless",
    }


def test_shipped_model_is_small_and_embeds_only_its_vocabulary():
    model = load_gcr_model(SHIPPED_WEIGHTS_PATH)
    assert SHIPPED_WEIGHTS_PATH.stat().st_size < 15e6
    assert model.get_text_embedding("dog").any()
    assert not model.get_text_embedding("rabbit").any()
    assert not model.get_text_embedding(None).any()


@pytest.mark.parametrize(
    ("header_change", "expected_message"),
    [({"format": 2}, "format 2, expected 1"), ({"text_width": 3}, "do not fit its metadata")],
)
def test_mismatched_metadata_is_rejected(tmp_path, header_change, expected_message):
    tensors, metadata = read_tensors(SHIPPED_WEIGHTS_PATH)
    header = json.loads(metadata["gcr"]) | header_change
    write_tensors(tmp_path / "changed.safetensors", tensors, {"gcr": json.dumps(header)})
    with pytest.raises(ModelError, match=expected_message):
        load_gcr_model(tmp_path / "changed.safetensors")
