"""A loaded model with its preprocessing."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmpretrain.registry import TRANSFORMS

from ..datasets.transforms import LoadPhoto, ResizeFrame
from ..engine import runtime
from ..engine.stored_model import build_stored_model, get_stored_config
from ..errors import UserError
from ..io.checkpoint import SYNTHETIC_WARNING, get_checkpoint_classes, read_checkpoint
from ..io.files import expand_user_path
from ..io.images import ImageSource
from ..io.onnx_file import is_onnx_path
from ..models import PixelClassifier
from ..zoo import find_checkpoint
from .heat_maps import HeatMapOptions, compute_grad_cam, select_token_scores
from .inputs import DEFAULT_BATCH_SIZE, ImageInput, is_single_image, list_inputs, load_batches
from .onnx_classifier import OnnxClassifier
from .prediction import Prediction, build_prediction

NO_HEAT_MAP_MESSAGE = "This ONNX file has no heat_map output. Use its checkpoint for heat maps."


class Predictor:
    """Load a model once, and classify images with it.

    Args:
        model: A checkpoint, a work directory, a zoo name or an exported `.onnx` file. Defaults to
            the shipped model.
        device: A torch device name. Defaults to the fastest available device.
        precision: With `fp32`, results do not depend on the processor. `auto` uses bf16 where
            the processor has instructions for it.

    Attributes:
        classes: The class names.
        synthetic: Whether the model was trained on synthetic leaves.
        min_side: Images are decoded with a short side of at least this length.
    """

    model: PixelClassifier | OnnxClassifier

    def __init__(
        self, model: str | Path | None = None, device: str | None = None, precision: str = "fp32"
    ) -> None:
        if is_onnx_path(model):
            steps = self._load_onnx_file(expand_user_path(str(model)), device, precision)
        else:
            steps = self._load_checkpoint(find_checkpoint(model), device, precision)
        self._pipeline = Compose(steps)
        self.min_side = next(step.min_side for step in steps if isinstance(step, LoadPhoto))
        if self.synthetic:
            warnings.warn(SYNTHETIC_WARNING, stacklevel=2)

    def _load_checkpoint(
        self, path: Path, device: str | None, precision: str
    ) -> list[BaseTransform]:
        checkpoint = read_checkpoint(path)
        self.device = runtime.choose_device(device)
        self.precision = runtime.choose_precision(precision, self.device)
        self.classes = get_checkpoint_classes(checkpoint)
        self.synthetic = bool(checkpoint["meta"].get("synthetic"))
        classifier = build_stored_model(checkpoint, path).to(self.device)
        configs = get_stored_config(checkpoint, "test_pipeline", path)
        # `LoadPhoto` decodes every image, whichever loading transform the run used.
        skipped_types = ("PackInputs", "LoadImageFromFile")
        steps = [TRANSFORMS.build(step) for step in configs if step["type"] not in skipped_types]
        if not any(isinstance(step, LoadPhoto) for step in steps):
            steps.insert(0, LoadPhoto())
        is_whole_frame = [type(step) for step in steps] == [LoadPhoto, ResizeFrame]
        self.model = PixelClassifier(classifier, steps[1].size if is_whole_frame else None).eval()
        return steps

    def _load_onnx_file(
        self, path: Path, device: str | None, precision: str
    ) -> list[BaseTransform]:
        if device not in (None, "auto", "cpu") or precision not in ("auto", "fp32"):
            raise UserError(
                f"An ONNX file runs with device='cpu' and precision='fp32', not with "
                f"device={device!r} and precision={precision!r}."
            )
        self.device, self.precision = torch.device("cpu"), "fp32"
        self.model = model = OnnxClassifier(path)
        self.classes, self.synthetic = model.metadata.classes, model.metadata.synthetic
        return [LoadPhoto(model.metadata.min_side), ResizeFrame(model.input_size)]

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[Prediction]: ...

    def __call__(
        self, images: ImageSource | Iterable[ImageSource]
    ) -> Prediction | list[Prediction]:
        """Classify one image, or several.

        Args:
            images: A file path, a binary file, a PIL image or a uint8 RGB array of shape
                (height, width, 3); or a list of those, or an array of shape (N, height, width, 3).

        Returns:
            A prediction for one image, and a list of them for several. An unreadable image has
            the status `error`.
        """
        predictions = [prediction for _, _, prediction in self.classify_inputs(list_inputs(images))]
        return predictions[0] if is_single_image(images) else predictions

    def compute_heat_map(
        self, image: ImageSource, class_name: str | None = None, branch: str | None = None
    ) -> np.ndarray:
        """Locate the evidence in one image.

        Args:
            image: A file path, a binary file, a PIL image or a uint8 RGB array.
            class_name: One of `classes`. Defaults to the predicted class, or to any disease if
                the model scores tokens.
            branch: `cnn` or `mamba`, for one branch of a Mamba-CNN.

        Returns:
            float32 in [0, 1] of shape (rows, columns), a grid over the upright image.
        """
        options = HeatMapOptions(class_name, branch)
        (prediction,) = self.classify_images([self.load_image(image)], ["the image"], options)
        if prediction.heat_map is None:
            is_error = prediction.status == "error"
            raise UserError(prediction.message if is_error else NO_HEAT_MAP_MESSAGE)
        return prediction.heat_map

    def load_image(self, source: ImageSource) -> np.ndarray:
        """Decode an image and apply the model's test pipeline. Thread-safe.

        Args:
            source: A file path, a binary file, a PIL image or a uint8 RGB array.

        Returns:
            uint8 RGB of shape (height, width, 3).
        """
        return cv2.cvtColor(self._pipeline(dict(img_path=source))["img"], cv2.COLOR_BGR2RGB)

    def classify_inputs(
        self,
        inputs: Sequence[ImageInput],
        batch_size: int = DEFAULT_BATCH_SIZE,
        heat_map: HeatMapOptions | None = None,
    ) -> Iterator[tuple[ImageInput, np.ndarray | None, Prediction]]:
        """Load and classify images in batches.

        Args:
            inputs: The images, with their names.
            batch_size: The number of images in one forward pass.
            heat_map: If given, each prediction gets a `heat_map`.

        Yields:
            Each input, with its loaded image (`None` if it is unreadable) and its prediction.
        """
        for batch in load_batches(inputs, self.load_image, batch_size):
            loaded = [(item, image) for item, image in batch if isinstance(image, np.ndarray)]
            images, names = [image for _, image in loaded], [item.name for item, _ in loaded]
            predictions = iter(self.classify_images(images, names, heat_map))
            for item, image in batch:
                if isinstance(image, UserError):
                    yield item, None, Prediction(item.name, "error", message=str(image))
                else:
                    yield item, image, next(predictions)

    @torch.no_grad()
    def classify_images(
        self,
        images: Sequence[np.ndarray],
        names: Sequence[str],
        heat_map: HeatMapOptions | None = None,
    ) -> list[Prediction]:
        """Classify loaded images, as one batch if they have one shape.

        Args:
            images: Results of `load_image`.
            names: The `path` of each image's prediction.
            heat_map: If given, each prediction gets a `heat_map`, unless the model is an ONNX
                file without that output.

        Returns:
            One prediction for each image.
        """
        if len({image.shape for image in images}) != 1:
            pairs = zip(images, names, strict=True)
            return [self.classify_images([image], [name], heat_map)[0] for image, name in pairs]
        pixels = torch.from_numpy(np.stack(images)).to(self.device)
        with runtime.autocast(self.device, self.precision):
            output = self.model(pixels)
        predictions = [
            build_prediction(output, index, name, self.classes, self.synthetic)
            for index, name in enumerate(names)
        ]
        if heat_map is None:
            return predictions
        heat_map.validate_for_model(self.model, self.classes)
        class_index = self.classes.index(heat_map.class_name) if heat_map.class_name else None
        token_scores = None if heat_map.branch else select_token_scores(output, class_index)
        for index, prediction in enumerate(predictions):
            if prediction.label and token_scores is not None:
                prediction.heat_map = token_scores[index].float().cpu().numpy()
            elif prediction.label and isinstance(self.model, PixelClassifier):
                target = self.classes.index(heat_map.class_name or prediction.label)
                image = pixels[index : index + 1]
                prediction.heat_map = compute_grad_cam(self.model, image, target, heat_map.branch)
        return predictions
