"""Name lookup for the configs and weights that ship with the package."""

from pathlib import Path

from mmengine.runner import CheckpointLoader
from mmpretrain.apis import ModelHub

from .errors import UserError
from .io.checkpoint import read_checkpoint
from .io.files import expand_user_path

DEFAULT_MODEL = "dinov2-efficientnet_1xb32_field-tomato11"
DEFAULT_CONFIG = "mambacnn_tomato"
_PACKAGE = Path(__file__).resolve().parent
# A wheel has the configs in `.mim`, as OpenMMLab's do. A checkout has them beside the package.
ROOT = _PACKAGE / ".mim" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent
_SCHEME = "mambacnn://"  # The prefix of packaged weights in the metafile.


def register_models() -> None:
    """Register the zoo for `mmpretrain.list_models`, `get_model` and `inference_model`."""
    if not ModelHub.has(DEFAULT_MODEL):  # A second registration raises a name conflict.
        ModelHub.register_model_index(ROOT / "model-index.yml", config_prefix=ROOT)
        CheckpointLoader.register_scheme(
            _SCHEME, lambda url, *_, **__: read_checkpoint(find_checkpoint(url))
        )


def list_weights() -> dict[str, Path]:
    """Return the path of each packaged checkpoint, by zoo name."""
    return {path.stem: path for path in sorted(_PACKAGE.glob("weights/*.pth"))}


def list_configs() -> dict[str, Path]:
    """Return the path of each config in `configs/`, by name."""
    paths = (ROOT / "configs").rglob("*.py")
    return {path.stem: path for path in sorted(paths) if "_base_" not in path.parts}


def list_packaged_configs() -> dict[str, Path]:
    """Return `list_configs` without the configs that a user has added to a checkout."""
    names = (ROOT / "configs" / "packaged.txt").read_text(encoding="utf-8").split()
    return {name: path for name, path in list_configs().items() if name in names}


def find_config(name: str | Path) -> Path:
    """Return the config file `name`, or else the packaged config of that name."""
    stem = str(name).removesuffix(".py").removeprefix("configs/")
    if path := Path(name) if Path(name).is_file() else list_configs().get(stem):
        return path
    raise UserError(f"There is no config {name}. Packaged ones: {', '.join(list_configs())}.")


def find_checkpoint(name: str | Path | None) -> Path:
    """Return the checkpoint file that `name` refers to.

    Args:
        name: A zoo name, a checkpoint file, or a work directory, which stands for its `best.pth`.
            `None` is `DEFAULT_MODEL`.
    """
    name = str(name or DEFAULT_MODEL).removeprefix(_SCHEME)
    path = list_weights().get(name.lower()) or expand_user_path(name)
    if path.is_dir():
        path /= "best.pth"
    if not path.is_file():
        raise UserError(
            f"There is no checkpoint {path}. The zoo has weights for: {', '.join(list_weights())}."
        )
    return path
