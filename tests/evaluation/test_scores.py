import numpy as np
import pytest

from mmpretrain_mambacnn.evaluation.predictions import Predictions
from mmpretrain_mambacnn.evaluation.scores import compute_calibration_error


def test_macro_scores_average_the_classes_that_have_images():
    predictions = Predictions(np.array([0, 0, 0, 1]), np.eye(3)[[0, 0, 2, 0]])
    assert predictions.confusion_matrix.tolist() == [[2, 0, 1], [1, 0, 0], [0, 0, 0]]
    assert predictions.scores["recall"] == pytest.approx([200 / 3, 0, np.nan], nan_ok=True)
    assert predictions.scores["macro_precision"] == pytest.approx(100 / 3)
    assert predictions.scores["top1"] == 50


def test_calibration_error_is_the_weighted_gap_of_the_bins():
    probabilities = np.array([[0.9, 0.1]] * 10 + [[0.6, 0.4]] * 10)
    labels = np.array(([0] * 7 + [1] * 3) * 2)
    assert compute_calibration_error(labels, probabilities) == pytest.approx((0.2 + 0.1) / 2)
