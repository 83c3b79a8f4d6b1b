import pytest

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.reporting.display_names import format_classes


def test_display_names_are_readable_and_unique():
    classes = ["leaf_mold", "Tomato___TYLCV", "a_b", "a b"]
    assert format_classes(classes, {}) == ["Leaf mold", "Tomato TYLCV", "a_b", "a b"]


def test_override_of_an_unknown_class_is_rejected():
    with pytest.raises(UserError, match="unknown class 'mould'"):
        format_classes(["leaf_mold"], {"mould": "Mold"})
