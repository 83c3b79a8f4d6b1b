"""Project the embeddings of a feature file to two dimensions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..io.feature_file import FEATURE_FILE_NAME, read_feature_file
from .grouping import ModelRuns

_MAX_POINT_COUNT, _MAX_DIMENSIONS, _PERPLEXITY = 1500, 50, 30


class Projection(NamedTuple):
    """Points of shape (num_images, 2), and each image's class name, which is empty if unknown."""

    points: np.ndarray
    labels: np.ndarray


def collect_projections(
    models: Sequence[ModelRuns], paths: Sequence[Path], classes: Sequence[str]
) -> dict[str, Projection]:
    """Project the first feature file in each model's work directories, and each of `paths`.

    Args:
        models: The models of the report.
        paths: Further feature files.
        classes: The display name of each of the models' classes.

    Returns:
        The projections, by model label or file stem.
    """
    titled_paths = {}
    for model in models:
        candidates = (run.work_dir / FEATURE_FILE_NAME for run in model.runs)
        if path := next(filter(Path.is_file, candidates), None):
            titled_paths[model.label] = path
    for number, path in enumerate(paths, 1):
        if path.resolve() not in map(Path.resolve, titled_paths.values()):
            titled_paths[f"{path.stem} [{number}]" if path.stem in titled_paths else path.stem] = (
                path
            )
    display_names = dict(zip(models[0].runs[0].classes, classes, strict=True))
    return {title: project_embeddings(path, display_names) for title, path in titled_paths.items()}


def project_embeddings(path: Path, display_names: Mapping[str, str]) -> Projection:
    """Apply PCA and then t-SNE to a seeded sample of at most 1,500 images.

    Args:
        path: A file written by `mambacnn features`.
        display_names: The display name of each stored class name.

    Returns:
        The projected sample.
    """
    from sklearn.decomposition import PCA  # Slow to import.
    from sklearn.manifold import TSNE

    feature_file = read_feature_file(path)
    indices = np.random.default_rng(0).permutation(len(feature_file.features))[:_MAX_POINT_COUNT]
    features = feature_file.features[indices]
    if min(features.shape) < 2 or not np.isfinite(features).all() or not np.ptp(features, 0).any():
        raise UserError(f"Cannot plot {path}: it needs at least two distinct, finite embeddings.")
    reduced = PCA(min(_MAX_DIMENSIONS, *features.shape), random_state=0).fit_transform(features)
    tsne = TSNE(perplexity=min(_PERPLEXITY, len(features) / 3), max_iter=500, random_state=0)
    labels = (feature_file.labels[index] for index in indices)
    return Projection(
        tsne.fit_transform(reduced), np.array([display_names.get(n, n) for n in labels])
    )
