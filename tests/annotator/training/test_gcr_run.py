"""Resuming a GCR run, and the formats in its directory that interrupted runs depend on."""

import json
import zlib

import numpy as np
import pytest
import torch

from annotator import AnnotatorError
from annotator.models.gcr.checkpoint import GcrMetadata, GcrModel
from annotator.models.gcr.config import Configuration
from annotator.models.gcr.mask_fusion import MaskFusion
from annotator.storage.formats.coco import read_labelled_images
from annotator.training.config import GcrTrainingConfig
from annotator.training.gcr.box_dataset import BoxDataset
from annotator.training.gcr.feature_cache import FeatureCache
from annotator.training.gcr.losses import compute_fusion_loss, compute_refiner_loss
from annotator.training.gcr.mask_dataset import MaskDataset
from annotator.training.gcr.run import GcrRun, Stage
from annotator.training.trainer import Reporter

TEXT_DIM = 4
HASHED_LABEL_TEXT = (
    "[('a.jpg', (LabelledObject(word='street sign', box=(0, 1.0, 2.0, 4), "
    "rle=Rle(height=4, width=5, counts='13`0'), area=3.0, click=(0, 2)),)), "
    "('b.jpg', (LabelledObject(word='street sign', box=(0.0, 0.5, 1.0, 2.5), rle=None, area=2.0, "
    "click=None), LabelledObject(word='street sign', box=(1.0, 1.0, 2.0, 2.0), rle=None, "
    "area=1.0, click=None)))]"
)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Return the labels of `HASHED_LABEL_TEXT`. The image files are empty."""
    mask = {"size": [4, 5], "counts": [1, 3, 16]}
    annotations = [
        {"image_id": 1, "bbox": [-1, 1, 3, 9], "segmentation": mask, "area": 3, "click": [0, 2]},
        {"image_id": 2, "bbox": [0, 0.5, 1, 2]},
        {"image_id": 2, "bbox": [1, 1, 1, 1]},
    ]
    labels = {
        "categories": [{"id": 1, "name": "street_sign"}],
        "images": [
            {"id": image_id, "file_name": name, "width": 5, "height": 4}
            for image_id, name in ((1, "a.jpg"), (2, "b.jpg"))
        ],
        "annotations": [annotation | {"category_id": 1} for annotation in annotations],
    }
    directory = tmp_path_factory.mktemp("dataset")
    (directory / "annotations.json").write_text(json.dumps(labels))
    (directory / "a.jpg").touch()
    (directory / "b.jpg").touch()
    return read_labelled_images(directory)


def make_model():
    torch.manual_seed(0)
    return GcrModel(GcrMetadata(configuration=Configuration.SHIPPED, text_dim=TEXT_DIM))


def fit_output_head(run_directory, images, *, interrupt_at=None, seed=0, steps_per_epoch=2):
    """Train one small module, which has dropout, for three epochs. Return its weights and log."""
    model, log_lines = make_model(), []

    def log(line):
        log_lines.append(line)
        if interrupt_at and interrupt_at in line:
            raise KeyboardInterrupt

    head = model.refiner.score_prototypes.answer
    stage = Stage(
        name="Boxes",
        module=head,
        epoch_count=3,
        steps_per_epoch=steps_per_epoch,
        get_learning_rate=lambda fraction: 0.1 - fraction / 20,
        weight_decay=0.1,
        sample_batch=lambda rng: torch.tensor(rng.random((4, head[1].in_features))).float(),
        compute_loss=lambda batch: (head(batch) - 1).square().mean(),
        validate=None,
    )
    config, reporter = GcrTrainingConfig(seed=seed), Reporter(lambda *_: None, log)
    GcrRun(run_directory, model, images, config, reporter).fit_stage(stage)
    return head[1].weight, log_lines


def test_resumed_run_equals_uninterrupted_run(images, tmp_path, tmp_path_factory):
    with pytest.raises(KeyboardInterrupt):
        fit_output_head(tmp_path, images, interrupt_at="epoch 2")
    resumed_weights, _ = fit_output_head(tmp_path, images, interrupt_at="epoch 1")
    expected_weights, _ = fit_output_head(tmp_path_factory.mktemp("uninterrupted"), images)
    assert torch.equal(resumed_weights, expected_weights)
    with pytest.raises(AnnotatorError, match=r"another run \(seed: 0, not 1\)"):
        fit_output_head(tmp_path, images, seed=1)


def test_run_resumes_at_same_epoch_with_smaller_batch(images, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_output_head(tmp_path, images, interrupt_at="epoch 2")
    _, (first_line, last_line) = fit_output_head(tmp_path, images, steps_per_epoch=4)
    assert first_line == "Boxes: resuming after 8 steps."
    assert last_line.startswith("Boxes, epoch 3 of 3")


def test_checkpoint_has_fixed_keys_and_label_checksum(images, tmp_path):
    fit_output_head(tmp_path, images)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    assert checkpoint.pop("head").keys() == make_model().state_dict().keys()
    assert checkpoint.pop("optimisers").keys() == {"Boxes"}
    assert checkpoint == {
        "steps": {"Boxes": 6},
        "epoch lengths": {"Boxes": 2},
        "identity": {
            "configuration": "shipped",
            "checksum of the labels": zlib.crc32(HASHED_LABEL_TEXT.encode()),
            "SAM": "",
            "text model": "",
            "epochs": None,
            "samples": None,
            "size": None,
            "holdout": 0.15,
            "seed": 0,
        },
    }


def test_cached_features_without_checkpoint_are_rejected(images, tmp_path):
    (tmp_path / "observations").mkdir()
    (tmp_path / "observations" / "0.pt").touch()
    with pytest.raises(AnnotatorError, match="cached features of another run"):
        fit_output_head(tmp_path, images)


@pytest.fixture
def box_dataset(images, tmp_path):
    """Return a dataset whose first image is cached in the literal file format."""
    boxes = torch.tensor([[0.0, 1, 2, 4]]).repeat(6, 1)
    window_features = {
        "objects": (boxes, torch.full((6, 2), 0.5)),
        "regions": boxes,
        "scores": dict.fromkeys(("object", "street sign", "xqz"), torch.full((6,), 0.1)),
    }
    image_features = {
        "features": torch.ones(16, 4, 4).half(),
        "clicks": [(0, 2)] * 3,
        "logits": torch.full((3, 4, 8, 8), 16, dtype=torch.int8),
        "qualities": torch.full((3, 4), 0.5),
        "decoys": ["xqz"],
        "views": {(0, 0, 5, 4): window_features, (0, 2, 2, 4): window_features},
    }
    torch.save(image_features, tmp_path / "0.pt")
    return BoxDataset(
        images=images,
        features=FeatureCache(tmp_path),
        class_indices={"street sign": 0},
        common_texts={"street sign"},
        text_embeddings={"street sign": torch.ones(TEXT_DIM), None: torch.zeros(TEXT_DIM)},
    )


def test_box_batch_is_built_from_cache_file_and_half_flipped(box_dataset):
    batch = box_dataset.sample_batch(box_dataset.list_keys([0]), 40, np.random.default_rng(0))
    # The 5 x 4 image is 1000 x 800 in working pixels.
    assert batch.target_boxes.tolist() == [[0, 200, 400, 800]] * 20 + [[600, 200, 1000, 800]] * 20
    assert batch.inputs.clicks.tolist() == [[100, 500]] * 20 + [[900, 500]] * 20
    assert batch.inputs.masks.unique().tolist() == [0.5]
    output = make_model().refiner(batch.inputs, batch.text_embeddings)
    assert 0 < compute_refiner_loss(output, batch.target_boxes) < torch.inf


def test_mask_batch_is_built_from_cache_file_and_transformed_consistently(box_dataset, tmp_path):
    target_mask = torch.zeros(48, 48)
    target_mask[12:24, 0:36] = 1
    logits = (128 * target_mask - 64).to(torch.int8).repeat(12, 1, 1)
    context = torch.tensor([0, 0.25, 0.75, 0.5, 0.1, 0.3] + [0.5] * 12 + [0])
    sample = (logits, context, target_mask, torch.tensor(0.0))
    (tmp_path / "masks").mkdir()
    torch.save({0: sample, 2: sample}, tmp_path / "masks" / "0.pt")
    dataset = MaskDataset(box_dataset, FeatureCache(tmp_path / "masks"))
    keys = dataset.list_keys([0, 1], is_validation=False)
    assert keys == [(0, 0), (0, 2)]
    context_boxes = set()
    for seed in range(12):
        batch = dataset.sample_batch(keys, 1, np.random.default_rng(seed))
        x0, y0, x1, y1 = (48 * batch.context[0, :4]).int().tolist()
        assert batch.target_masks[0, y0:y1, x0:x1].sum() == target_mask.sum()
        context_boxes.add((x0, y0, x1, y1))
        fused_logits = MaskFusion()(batch.logits, batch.context)
        assert compute_fusion_loss(fused_logits, batch.target_masks, batch.outside_areas) < 0.01
    assert len(context_boxes) == 4
