"""The classical baseline of the paper's Table 1: an SVM on texture and color features."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmengine.dataset import Compose
from skimage.feature import graycomatrix, graycoprops
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ..data.manifest import ImageRecord
from ..datasets.transforms import LoadPhoto, ResizeFrame
from .corruptions import CORRUPTIONS, Corrupt
from .predictions import CLEAN, Predictions

_TEXTURE_PROPERTIES = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")
_PENALTIES = (1, 10, 100)


def fit_svms(records: Sequence[ImageRecord]) -> list[Pipeline]:
    """Fit one SVM for each penalty `C`."""
    features, labels = _extract_features(records), [record.label for record in records]
    return [make_pipeline(StandardScaler(), SVC(C=c)).fit(features, labels) for c in _PENALTIES]


def select_svm(candidates: Sequence[Pipeline], records: Sequence[ImageRecord]) -> Pipeline:
    """Return the candidate with the highest accuracy on `records`."""
    features, labels = _extract_features(records), [record.label for record in records]
    return max(candidates, key=lambda model: model.score(features, labels))


def evaluate_svm(
    model: Pipeline, records: Sequence[ImageRecord], num_classes: int, condition: str
) -> Predictions:
    """Classify `records` under a test condition. The probabilities are one-hot."""
    return Predictions(
        labels=np.array([record.label for record in records]),
        probabilities=np.eye(num_classes)[model.predict(_extract_features(records, condition))],
        groups=[record.group for record in records],
    )


def _extract_features(records: Sequence[ImageRecord], condition: str = CLEAN) -> np.ndarray:
    corruption = [Corrupt(condition)] if condition in CORRUPTIONS else []
    pipeline = Compose([LoadPhoto(), ResizeFrame(), *corruption])
    items = (dict(img_path=record.path, sample_idx=index) for index, record in enumerate(records))
    return np.array([_compute_descriptor(pipeline(item)["img"]) for item in items])


def _compute_descriptor(image: np.ndarray) -> np.ndarray:
    """Compute gray-level co-occurrence properties at two distances, and HSV histograms."""
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) // 8
    glcm = graycomatrix(gray, [1, 4], [0, np.pi / 2], levels=32, symmetric=True, normed=True)
    texture = [graycoprops(glcm, name).mean(1) for name in _TEXTURE_PROPERTIES]
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV_FULL)
    histograms = [cv2.calcHist([hsv], [index], None, [16], [0, 256]).ravel() for index in range(3)]
    return np.concatenate([*texture, *(np.sqrt(counts / gray.size) for counts in histograms)])
