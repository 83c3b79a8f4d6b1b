"""Load a model once and classify images with it."""

from ..inference.prediction import Prediction
from ..inference.predictor import Predictor

__all__ = ["Prediction", "Predictor"]
