"""Classify images, and write the results as a sheet."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from ..errors import UserError
from ..inference.explanations import ExplanationWriter
from ..inference.heat_maps import HeatMapOptions
from ..inference.inputs import DEFAULT_BATCH_SIZE, list_inputs
from ..inference.prediction import Prediction
from ..inference.predictor import NO_HEAT_MAP_MESSAGE, Predictor
from ..inference.writers import prepare_results_path, write_file
from ..io.files import expand_user_path
from ..io.images import ImageSource


def predict(
    paths: ImageSource | Iterable[ImageSource],
    model: str | Path | Predictor | None = None,
    *,
    explain: str | Path | None = None,
    explain_class: str | None = None,
    explain_branch: str | None = None,
    explain_arrays: bool = False,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: bool = False,
) -> Iterator[Prediction]:
    """Classify images.

    Args:
        paths: Files, directories (searched recursively), glob patterns, PIL images and uint8 RGB
            arrays of shape (height, width, 3): one of them, or a list.
        model: A `Predictor`, or its `model` argument. Defaults to the shipped model.
        explain: A directory in which to save each image beside its heat map.
        explain_class: The class that the heat maps show, instead of the predicted one.
        explain_branch: `cnn` or `mamba`, for the heat maps of one branch of a Mamba-CNN.
        explain_arrays: Also save each heat map as a `.npy` array of shape (rows, columns).
        batch_size: The number of images in one forward pass.
        progress: Show a progress bar, if standard error is a terminal.

    Yields:
        One prediction for each image, in order. An unreadable image has the status `error`.
    """
    if explain is None and (explain_class or explain_branch or explain_arrays):
        raise UserError("explain_class, explain_branch and explain_arrays need `explain`.")
    inputs = list_inputs(paths, expand=True)
    predictor = model if isinstance(model, Predictor) else Predictor(model)
    options = writer = None
    if explain is not None:
        options = HeatMapOptions(explain_class, explain_branch)
        writer = ExplanationWriter(expand_user_path(explain), inputs, predictor, explain_arrays)
    with tqdm(total=len(inputs), unit="image", leave=False, disable=not progress or None) as bar:
        for item, image, prediction in predictor.classify_inputs(inputs, batch_size, options):
            if writer and image is not None and prediction.status != "error":
                if prediction.heat_map is None:
                    raise UserError(NO_HEAT_MAP_MESSAGE)
                prediction.explanation = writer.write_heat_map(item, image, prediction.heat_map)
            bar.clear()
            yield prediction
            bar.update()
            bar.refresh()


def write_predictions(
    out: str | Path, predictions: Iterable[Prediction], *, gps: bool = False
) -> None:
    """Write predictions as a sheet, with a summary by directory and class.

    Args:
        out: A `.csv`, `.jsonl` or `.xlsx` file. The summary is the workbook's second sheet, or
            `NAME.summary.csv` beside a CSV file. JSON Lines has none.
        predictions: Results of `predict` or of a `Predictor`.
        gps: Add each image's latitude and longitude, from its EXIF data.
    """
    path = prepare_results_path(out)
    predictions = list(predictions)
    classes = list(dict.fromkeys(name for item in predictions for name in item.probabilities))
    write_file(predictions, classes, path, gps)
