import hashlib
import json

import pytest

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.io.split_file import read_split_file, write_split_file


def test_format_1_is_read_and_fingerprinted_without_excluded_images(tmp_path):
    common = {"root": 0, "path": "a.jpg", "class": "healthy", "part": "test", "group": "g"}
    images = [
        dict(common, digest=d, left_out=r) for d, r in (("b", None), ("a", None), ("c", "leak"))
    ]
    document = dict(format_version=1, classes=["healthy"], train_fraction=1.0, photos=images)
    (tmp_path / "old.json").write_text(json.dumps(document))
    split_file = read_split_file(tmp_path / "old.json")
    expected = hashlib.sha256(b"test a 'healthy'\ntest b 'healthy'").hexdigest()[:16]
    assert (split_file.compute_fingerprint("test"), split_file.num_folds) == (expected, None)
    write_split_file(tmp_path / "new.json", split_file)
    assert json.loads((tmp_path / "new.json").read_text())["photos"] == images


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 99}'])
def test_damaged_or_newer_file_is_named(tmp_path, text):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(UserError, match=r"split\.json"):
        read_split_file(tmp_path / "split.json")
