"""Published checkpoints. The command itself runs in `cli/test_tools.py`."""

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import REPOSITORY_ROOT

from mmpretrain_mambacnn.apis.predict import predict
from mmpretrain_mambacnn.apis.publish import publish
from mmpretrain_mambacnn.data.dedup.leakage import find_overlapping_paths
from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.checkpoint import read_checkpoint, write_checkpoint
from mmpretrain_mambacnn.io.split_file import read_split_file

FIXTURES = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
CHECKPOINT = FIXTURES / "run" / "best.pth"


@pytest.fixture
def published_path(tmp_path):
    publish(CHECKPOINT, tmp_path / "published.pth")
    return tmp_path / "published.pth"


@pytest.mark.filterwarnings("ignore:These weights were trained on synthetic")
def test_copy_is_smaller_and_predicts_the_same(published_path):
    assert published_path.stat().st_size < 0.65 * CHECKPOINT.stat().st_size
    predictions = (predict(FIXTURES / "images", path) for path in (published_path, CHECKPOINT))
    for actual, expected in zip(*predictions, strict=True):
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-3)


def test_format_1_thumbnails_become_hashes_that_find_reencoded_copies(published_path, tmp_path):
    rows = np.frombuffer(read_checkpoint(CHECKPOINT)["meta"]["trained_on"]["photos"], np.uint8)
    content = published_path.read_bytes()
    for thumbnail in rows.reshape(35, -1)[:, 20:141]:  # 11×11 pixels follow 20 bytes of names.
        pickled_pixels = thumbnail.tobytes().decode("latin-1").encode()
        assert pickled_pixels in CHECKPOINT.read_bytes()
        assert pickled_pixels not in content

    entries = read_split_file(FIXTURES / "run" / "split.json").images
    paths = [tmp_path / f"{index}x.jpg" for index in range(len(entries))]
    for entry, path in zip(entries, paths, strict=True):
        Image.open(FIXTURES / "leaves" / entry.path).save(path, quality=85)
    record = read_checkpoint(published_path)["meta"]["trained_on"]
    assert find_overlapping_paths(paths, record) == [entry.split == "train" for entry in entries]


def test_tensor_beyond_half_precision_range_stays_float32(tmp_path):
    checkpoint = read_checkpoint(CHECKPOINT)
    weight = checkpoint["state_dict"]["head.fc.weight"].fill_(1e6)
    write_checkpoint(tmp_path / "large.pth", checkpoint)
    publish(tmp_path / "large.pth", tmp_path / "out.pth")
    assert torch.equal(
        read_checkpoint(tmp_path / "out.pth")["state_dict"]["head.fc.weight"], weight
    )


def test_state_dict_without_model_config_is_rejected(tmp_path):
    torch.save(read_checkpoint(CHECKPOINT)["state_dict"], tmp_path / "bare.pth")
    with pytest.raises(UserError, match="does not describe its model"):
        publish(tmp_path / "bare.pth", tmp_path / "out.pth")
    assert not (tmp_path / "out.pth").exists()
