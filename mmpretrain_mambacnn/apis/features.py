"""Write image embeddings with their paths and labels."""

from pathlib import Path

from ..errors import UserError
from ..inference.features import compute_features, read_directory_labels, read_test_labels
from ..inference.inputs import DEFAULT_BATCH_SIZE, list_inputs
from ..inference.predictor import Predictor
from ..io.feature_file import FEATURE_FILE_NAME, write_feature_file
from ..io.files import Paths, expand_user_path, prepare_output_path, to_path_list


def extract_features(
    paths: Paths | None = None,
    model: str | Path | None = None,
    *,
    out: str | Path | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    device: str | None = None,
    **label_options: object,
) -> Path:
    """Write an `.npz` file of `features` (image_count, feature_count), `paths` and `labels`.

    Args:
        paths: Files, directories and glob patterns. A directory's labels are read as in training.
            Defaults to the test split of the run that `model` names.
        model: A checkpoint, a work directory or a zoo name. Defaults to the shipped model.
        out: The file. Defaults to `features.npz`, in the work directory if `paths` is omitted.
        batch_size: The number of images in one forward pass.
        device: A torch device name. Defaults to the fastest available device.
        **label_options: `classes` (by default, all that are found), `labels` and the other
            options with which `TomatoLeafDataset` reads labels.

    Returns:
        The path of the file.
    """
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise UserError(f"out must be an .npz file, not {out}.")
    if roots := to_path_list(paths):
        out = prepare_output_path(out or FEATURE_FILE_NAME)
        directories = [root for root in roots if root.is_dir()]
        class_names = read_directory_labels(directories, label_options)
        inputs = list_inputs(roots, expand=True)
    elif model is None or not expand_user_path(model).exists() or label_options:
        raise UserError("`paths` is required, unless `model` is a run, whose labels are stored.")
    else:
        run_path = expand_user_path(model)
        work_dir = run_path if run_path.is_dir() else run_path.parent
        out = prepare_output_path(out or work_dir / FEATURE_FILE_NAME)
        class_names = read_test_labels(work_dir)
        inputs = list_inputs(class_names)
    predictor = Predictor(model, device)
    write_feature_file(out, compute_features(predictor, inputs, class_names, batch_size))
    return out
