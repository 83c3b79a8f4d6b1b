import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from mmpretrain_mambacnn.apis.predictor import Predictor
from mmpretrain_mambacnn.data.synthetic.leaves import draw_leaf
from mmpretrain_mambacnn.inference.explanations import render_explanation
from mmpretrain_mambacnn.inference.heat_maps import compute_grad_cam

RED_CELLS = [[0, 2], [0, 3], [1, 2], [1, 3]]
BLUE_CELL = [3, 0]


@pytest.mark.parametrize(
    ("class_index", "branch", "expected"),
    [
        (0, None, [*RED_CELLS, BLUE_CELL]),
        (0, "cnn", RED_CELLS),
        (0, "mamba", [BLUE_CELL]),
        (1, None, [[2, 1]]),
        (1, "cnn", []),
    ],
)
def test_grad_cam_marks_the_cells_that_raise_the_class(class_index, branch, expected):
    # Class 0 is red in the first branch plus blue in the second. Class 1 is green in the second.
    classifier = SimpleNamespace(
        backbone=lambda x: (F.avg_pool2d(x[:, :1], 2), x[:, 1:]),
        with_neck=False,
        head=lambda maps: torch.stack(
            [maps[0].mean() + maps[1][0, 1].mean(), maps[1][0, 0].mean()]
        )[None],
    )
    model = SimpleNamespace(
        classifier=classifier, preprocess_pixels=lambda x: x.permute(0, 3, 1, 2) / 255
    )
    pixels = torch.zeros(1, 4, 4, 3, dtype=torch.uint8)
    pixels[0, :2, 2:, 0] = pixels[0, 2, 1, 1] = pixels[0, 3, 0, 2] = 255
    heat_map = compute_grad_cam(model, pixels, class_index, branch)
    assert np.argwhere(heat_map > 0.9).tolist() == expected


def test_five_class_model_locates_the_diseased_leaf():
    predictor, rng = Predictor("mamba-cnn_1xb32_field-tomato5", "cpu"), np.random.default_rng(0)
    fractions = []
    for row, column in np.ndindex(2, 2):
        tiles = np.array([[draw_leaf("healthy", rng, 128) for _ in range(2)] for _ in range(2)])
        tiles[row, column] = draw_leaf("septoria_leaf_spot", rng, 128)
        mosaic = np.vstack([np.hstack(tile_row) for tile_row in tiles])
        heat_map = predictor.compute_heat_map(mosaic, "septoria_leaf_spot")
        quadrant_sums = heat_map.reshape(2, 8, 2, 8).sum((1, 3))
        fractions.append(quadrant_sums[row, column] / quadrant_sums.sum())
    assert np.mean(fractions) > 0.5  # A uniform map gives 0.25.


def test_overlay_changes_only_the_marked_region():
    image, heat_map = np.full((256, 512, 3), (40, 140, 40), np.uint8), np.zeros((8, 8), np.float32)
    heat_map[:2, 6:] = 1
    rendered = np.array(Image.open(io.BytesIO(render_explanation(image, heat_map))), int)
    assert rendered.shape == (256, 1024, 3)
    difference = np.abs(rendered[:, 512:] - image).max(2)
    assert difference[:40, 420:].min() > 100
    assert max(difference[128:].max(), difference[:, :256].max()) <= 3
