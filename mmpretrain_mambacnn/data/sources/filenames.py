"""Metadata from an image's file name and from a `leaf-map.json` above it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ...io.files import read_json
from ..labels.classes import compute_class_key
from .base import DataSource
from .registry import SOURCES

LEAF_MAP_FILE = "leaf-map.json"
_LEAF_MAP_LEVELS = 4  # From raw/color/<class> up to the top of PlantVillage's repository.

_EXTENSIONS = re.compile(r"(\s*[._](jpe?g|png))+\s*$", re.IGNORECASE)
_DERIVED_SUFFIXES = re.compile(
    r"(_(\d+deg|flip(lr|tb)|new\d+degflip(lr|tb)|new(pixel|grr)\d*|final_masked)"
    r"|[ _-]+copy( \d+)?|_burst\d{1,3}(_cover)?)+$",
    re.IGNORECASE,
)
_SEQUENCE_NUMBER = re.compile(r"(.*?)(\d{1,9})\)?$")


class FilenameMetadata(NamedTuple):
    """The fields parsed from one file name. A string is empty if the name lacks that field."""

    original_name: str = ""  # The stem without the suffixes of derived files.
    is_derived: bool = False  # The name marks a copy, an augmentation or a burst frame.
    source: DataSource | None = None  # The source whose `filename_pattern` matches.
    leaf: str = ""
    series: str = ""  # The name without its sequence number.
    sequence_number: int = -1


def parse_filenames(paths: Sequence[Path], class_names: Sequence[str]) -> list[FilenameMetadata]:
    """Return the metadata of each path. `class_names` has the class of each image."""
    directories = [path.parent for path in paths]
    map_paths = {directory: _find_leaf_map(directory) for directory in set(directories)}
    leaf_maps = {path: _read_leaf_map(path) if path else {} for path in set(map_paths.values())}
    return [
        _parse_stem(path.stem, class_name, leaf_maps[map_paths[directory]])
        for path, directory, class_name in zip(paths, directories, class_names, strict=True)
    ]


def _parse_stem(stem: str, class_name: str, leaf_map: dict[str, list[str]]) -> FilenameMetadata:
    stem, roboflow_marker, _ = stem.partition(".rf.")
    stem = _EXTENSIONS.sub("", stem).strip()
    original_name = _EXTENSIONS.sub("", _DERIVED_SUFFIXES.sub("", stem))
    # The leaf map's keys are titles: the text after the last "___", cut at "copy".
    prefix, separator, title = original_name.rpartition("___")
    if separator:
        title = (title.replace("-", " ") if roboflow_marker else title).split("copy")[0].strip()
    name = prefix + separator + title
    source = next(
        (s for s in SOURCES if s.filename_pattern and s.filename_pattern.search(name)), None
    )
    numbered = _SEQUENCE_NUMBER.match(title.lower())
    return FilenameMetadata(
        original_name=(title if source else original_name).lower(),
        is_derived=bool(roboflow_marker) or original_name != stem,
        source=source,
        leaf=_select_leaf(leaf_map.get(title.lower(), []), class_name) or _parse_leaf(title),
        series=numbered[1] if numbered else "",
        sequence_number=int(numbered[2]) if numbered else -1,
    )


def _parse_leaf(title: str) -> str:
    matches = (source.leaf_pattern.match(title) for source in SOURCES if source.leaf_pattern)
    return next((f"{match[1]} leaf {int(match[2])}" for match in matches if match), "")


def _select_leaf(leaves: list[str], class_name: str) -> str:
    """Select the leaf of `class_name`. The map lists one for each class in which a title occurs."""
    key = compute_class_key(class_name)
    in_class = [leaf for leaf in leaves if compute_class_key(leaf.partition(":::")[0]) == key]
    return min(in_class or leaves, default="")


def _find_leaf_map(directory: Path) -> Path | None:
    paths = (
        parent / LEAF_MAP_FILE for parent in [directory, *directory.parents][:_LEAF_MAP_LEVELS]
    )
    return next((path for path in paths if path.is_file()), None)


def _read_leaf_map(path: Path) -> dict[str, list[str]]:
    leaf_map = read_json(path)
    if not isinstance(leaf_map, dict) or not all(
        isinstance(leaves, list) and all(isinstance(leaf, str) for leaf in leaves)
        for leaves in leaf_map.values()
    ):
        raise UserError(
            f"{path} is not a leaf map. It must map image titles to lists of leaves, as in "
            '{"rs_hl 0003": ["Tomato___healthy:::1"]}.'
        )
    return leaf_map
