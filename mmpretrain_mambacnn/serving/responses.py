"""The JSON body of a successful prediction request."""

import base64
import io

import numpy as np
from PIL import Image

from ..inference.explanations import read_display_image, render_explanation
from ..inference.prediction import Prediction
from ..inference.predictor import Predictor
from ..inference.symptoms import SYMPTOMS
from ..io.images import open_image, read_capture_datetime
from .page_files import PREVIEW_SIDE


def create_response(
    predictor: Predictor,
    content: bytes,
    image: np.ndarray,
    prediction: Prediction,
    explain: bool = False,
    preview: bool = False,
) -> dict[str, object]:
    """Return the record of `prediction`, with the symptoms of a diagnosis.

    Args:
        predictor: The predictor that loaded `image`.
        content: The uploaded file.
        image: The result of `Predictor.load_image` for `content`.
        prediction: The result for `image`.
        explain: Add `explanation`, a JPEG data URL, if `prediction` has a heat map.
        preview: Add `preview`, a JPEG data URL, and where they apply `capture_time` and `heat_map`.

    Returns:
        A JSON-serializable dict.
    """
    record, heat_map = prediction.as_record(), prediction.heat_map
    if prediction.status == "ok" and prediction.label in SYMPTOMS:
        record["symptoms"] = SYMPTOMS[prediction.label]
    if not (explain or preview):
        return record
    display_image = read_display_image(predictor, io.BytesIO(content), image, PREVIEW_SIDE)
    if explain and heat_map is not None:
        record["explanation"] = _encode_data_url(render_explanation(display_image, heat_map))
    if preview:
        record["preview"] = _encode_data_url(_encode_preview(display_image))
        with open_image(io.BytesIO(content)) as opened:
            if capture_time := read_capture_datetime(opened):
                record["capture_time"] = str(capture_time)
        if prediction.status == "ok" and heat_map is not None:
            record["heat_map"] = heat_map.astype(float).round(3).tolist()
    return record


def _encode_preview(pixels: np.ndarray) -> bytes:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def _encode_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
