"""The single module from pixels to calibrated probabilities, for prediction and export."""

import torch.nn.functional as F
from mmpretrain.models import ImageClassifier
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from .heads import CalibratedClsHead
from .outputs import ClassifierOutput, build_frame_output


class PixelClassifier(nn.Module):
    """Classify uint8 RGB images.

    Args:
        classifier: The model. Without a `CalibratedClsHead`, its abstention threshold is 0.5.
        size: The side length or (height, width) to which each frame is resized, or `None` to
            disable resizing. It is stored as the pair `input_size`.
    """

    def __init__(self, classifier: ImageClassifier, size: int | tuple[int, int] | None) -> None:
        super().__init__()
        self.classifier = classifier
        self.input_size: tuple[int, int] | None = _pair(size) if size else None

    def preprocess_pixels(self, image: Tensor) -> Tensor:
        """Resize and normalize images.

        Args:
            image: uint8 RGB, shape (batch_size, height, width, 3).

        Returns:
            The classifier's input, shape (batch_size, 3, *input_size).
        """
        x = image.permute(0, 3, 1, 2).float()
        # In a graph with a dynamic input size, the sizes are symbols and the resize is kept.
        static_size = tuple(side for side in x.shape[2:] if isinstance(side, int))
        if self.input_size and static_size != self.input_size:
            x = F.interpolate(x, self.input_size, mode="bilinear", antialias=True)
        preprocessor = self.classifier.data_preprocessor
        if not preprocessor.to_rgb:  # The model was trained on the pipeline's channel order, BGR.
            x = x.flip(1)
        return (x - preprocessor.mean) / preprocessor.std if hasattr(preprocessor, "mean") else x

    def forward(self, image: Tensor) -> ClassifierOutput:
        """Compute the calibrated predictions.

        Args:
            image: uint8 RGB, shape (batch_size, height, width, 3).

        Returns:
            The predictions. Those of one image do not depend on the rest of the batch.
        """
        head, features = (
            self.classifier.head,
            self.classifier.extract_feat(self.preprocess_pixels(image)),
        )
        if isinstance(head, CalibratedClsHead):
            return head.compute_output(features)
        probabilities = head(features).float().softmax(1)
        return build_frame_output(probabilities, 0.5, getattr(features, "branch_weights", None))
