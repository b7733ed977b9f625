"""The open_clip text encoder of the paper's configurations."""

import open_clip
import pytest
import torch
from safetensors.torch import save_file
from transformers import SiglipTextModel

from annotator.models.gcr.text_encoder import load_siglip_encoder, load_text_encoder
from annotator.models.sam.backend import load_pretrained_strict
from annotator.models.types import ModelError
from annotator.models.weights import hub
from annotator.storage.video.source import ignore_progress

# Token ids from SentencePiece with SigLIP's vocabulary.
PREFIX_TOKENS = [262, 266, 1304, 267, 262, 266]  # "a photo of a"
TEXT_TOKENS = {"dog": [1571], "traffic light": [1882, 691]}
END_TOKEN = 1
CONTEXT_LENGTH = 64


@pytest.mark.slow
def test_siglip_in_open_clip_matches_transformers():
    directory = hub.fetch_model("siglip-base", hub.TEXT_MODELS, ignore_progress)
    encoder = load_siglip_encoder(directory)
    reference_model = load_pretrained_strict(SiglipTextModel, directory, "is not SigLIP")
    for text, text_tokens in TEXT_TOKENS.items():
        tokens = PREFIX_TOKENS + text_tokens
        tokens += [END_TOKEN] * (CONTEXT_LENGTH - len(tokens))
        with torch.no_grad():
            expected = reference_model(torch.tensor([tokens])).pooler_output[0]
        assert torch.allclose(encoder.encode_text(text), expected / expected.norm(), atol=1e-5)


def test_missing_weights_raise_instead_of_staying_random(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({"visual.proj": torch.zeros(2)}, path)
    with pytest.raises(ModelError, match="did not load"):
        load_siglip_encoder(tmp_path)
    with pytest.raises(ModelError, match="did not load"):
        load_text_encoder(f"ViT-S-32-alt:{path}", ignore_progress)
    with pytest.raises(ModelError, match="with its weights"):
        load_text_encoder("ViT-B-32", ignore_progress)


@pytest.mark.parametrize(
    ("name", "expected_activation"),
    [
        ("ViT-B-32:openai", "QuickGELU"),
        ("ViT-B-32-quickgelu:openai", "QuickGELU"),
        ("ViT-B-32:laion400m_e32", "QuickGELU"),
        ("ViT-B-32:laion2b_s34b_b79k", "GELU"),
    ],
)
def test_tag_loads_with_activation_of_its_training(monkeypatch, name, expected_activation):
    models, get_model_config = [], open_clip.factory.get_model_config

    def get_small_config(architecture):
        config = get_model_config(architecture)
        config["vision_cfg"] |= {"layers": 1, "width": 64}
        config["text_cfg"] |= {"layers": 1, "width": 16}
        return config

    monkeypatch.setattr(open_clip.factory, "get_model_config", get_small_config)
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: "weights.pt")
    monkeypatch.setattr(
        open_clip.factory, "load_checkpoint", lambda model, *_, **__: models.append(model)
    )
    load_text_encoder(name, ignore_progress)
    (model,) = models
    activations = {type(module).__name__ for module in model.modules()} & {"GELU", "QuickGELU"}
    assert activations == {expected_activation}
