"""Labels and the user's split, read from the directory of each image."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ...errors import UserError
from ...io.discovery import has_image_suffix
from ..dedup.graph import group_items
from ..record import ImageRecord
from .classes import (
    contains_crop_name,
    find_similar_classes,
    is_crop_name,
    is_tomato_class,
    match_class,
    prefix_crop_name,
)
from .layout import Layout
from .names import find_split, is_date, is_generic_name, parse_split_name, select_identifying_names

Components = tuple[str, ...]  # The directory names from the data root down to an image.

_COLOR_VARIANTS = ("grayscale", "segmented")  # PlantVillage repeats `color` in these.
_MAX_LISTED_NAMES = 12


def read_directories(
    root: Path, files: Sequence[Path], classes: Sequence[str] | None, crop: str
) -> Layout:
    """Label the images among `files` by their directories.

    Args:
        root: The data root.
        files: The files under `root`.
        classes: The classes to select, or None for every class found.
        crop: The name that states the root's crop, or an empty string.

    Returns:
        The layout, with the records in the order of `files` within each directory.
    """
    layout, depth = Layout(), len(root.parts)
    images, others = (
        {paths[0].parts[depth:-1]: paths for paths in group_items(subset, os.path.dirname)}
        for subset in (
            filter(has_image_suffix, files),
            (f for f in files if not has_image_suffix(f)),
        )
    )
    for components in [c for c in images if _is_color_variant(root, c)]:
        message = f"{root.joinpath(*components)} (images: {len(images.pop(components))})"
        layout.skipped.append(f"{message}: repeats the color images")
    candidates = {c: _list_candidates(c, classes or (), crop) for c in images}
    classes = classes or _infer_classes(root, [tuple(c.values()) for c in candidates.values()])
    crop_parents = {c[:i] for c in images for i, name in enumerate(c[:-1]) if is_crop_name(name)}
    for components, paths in images.items():
        directory = root.joinpath(*components)
        split = find_split(name for name in components if match_class(name, classes) is None)
        if split and candidates[components]:
            layout.user_splits.add(split)
        level = _find_class_level(directory, candidates[components], classes)
        if level is None:
            name = next(reversed(candidates[components].values()), directory.name)
            reading = f"read as '{name}', " * (name != directory.name)
            layout.skipped.append(f"{directory} (images: {len(paths)}): {reading}not in classes")
            continue
        _validate_crop(root, components[: level + 1], crop_parents)
        # A subdirectory is identified by the directories above its class too.
        scope = "/".join(select_identifying_names(components[:level]))
        below = tuple(f"{scope}/{n}" for n in select_identifying_names(components[level + 1 :]))
        raw_label = candidates[components][level]
        layout.records += [ImageRecord(p, raw_label, split, subdirectories=below) for p in paths]
        layout.skipped += [f"{p}: not a supported image type" for p in others.get(components, ())]
        layout.label_origin = f"directories such as {'/'.join(components[: level + 1])}"
    layout.skipped += [
        f"{root.joinpath(*components)} (files: {len(paths)}): no supported image type"
        for components, paths in others.items()
        if components not in images and any(match_class(n, classes) is not None for n in components)
    ]
    return layout


def _list_candidates(components: Components, classes: Sequence[str], crop: str) -> dict[int, str]:
    """Return the raw label of each level that may be a class, prefixed with its parents' crop."""
    names = {}
    for level, name in enumerate(components):
        if match_class(name, classes) is not None:
            names[level] = name
        elif not is_date(name) and not is_generic_name(name):
            split_name = parse_split_name(name)
            names[level] = split_name.remainder if split_name else name
    names = {level: name for level, name in names.items() if name}
    return {
        level: prefix_crop_name([crop, *components[:level]], name)
        for level, name in names.items()
        # "Tomato leaf" is a class in PlantDoc, and a crop if it has class directories.
        if not is_crop_name(name) or all(_is_numbered(n) for i, n in names.items() if i > level)
    }


def _is_numbered(name: str) -> bool:
    return name[-1].isdigit() and not is_tomato_class(name)


def _infer_classes(root: Path, candidates: Collection[Components]) -> list[str]:
    """Return the raw labels at the class level, or raise `UserError` if that level is ambiguous."""
    paths = sorted(set(filter(None, candidates)))
    known = {(p[:i], len(p) > i + 1) for p in paths for i, n in enumerate(p) if is_tomato_class(n)}
    # Known class names mark the level. Otherwise it is the first level that the images differ in.
    parents = {parent for parent, _ in known} or {
        tuple(os.path.commonprefix([p[:-1] for p in paths]))
    }
    default_level, has_subdirectories = min(map(len, parents)), any(nested for _, nested in known)
    levels = {
        p: max(
            (i for i in range(len(p)) if p[:i] in parents), default=min(default_level, len(p) - 1)
        )
        for p in paths
    }
    for path, level in levels.items():
        if len(path) > level + 1 and not has_subdirectories:
            outer, inner = (
                ", ".join(sorted(names)[:_MAX_LISTED_NAMES])
                for names in ({p[i] for p, i in levels.items()}, {p[-1] for p in paths})
            )
            raise UserError(
                f"classes='all' is ambiguous in {root}: the classes are either the outer "
                f"directories ({outer}) or the inner directories ({inner}). Set classes to the "
                "names of one level."
            )
    return sorted({path[level] for path, level in levels.items()})


def _find_class_level(directory: Path, names: dict[int, str], classes: Sequence[str]) -> int | None:
    matches = {c: i for i, name in names.items() if (c := match_class(name, classes)) is not None}
    if len(matches) > 1:
        raise UserError(
            f"The directory {directory} is ambiguous: its path names the classes "
            f"{' and '.join(classes[label] for label in matches)}. Do not nest class directories."
        )
    # The last name that is not numbered: "blight" in "blight/plant 1".
    name = next((name for name in reversed(names.values()) if not _is_numbered(name)), "")
    for candidate in () if matches else {name, *list(names.values())[-1:]} - {""}:
        if similar := find_similar_classes(candidate, classes):
            raise UserError(
                f"The directory {directory} is ambiguous: '{candidate}' may or may not mean "
                f"{' or '.join(similar)}. Rename it, move it out of the data root, or add it to "
                "classes."
            )
    return next(iter(matches.values()), None)


def _validate_crop(root: Path, components: Components, crop_parents: set[Components]) -> None:
    """Reject ``Quinoa/healthy`` beside ``Tomato/healthy``: it may be a crop or a batch."""
    for level, name in enumerate(components[:-1]):
        is_beside_crops = components[:level] in crop_parents and not parse_split_name(name)
        if is_beside_crops and not any(map(contains_crop_name, components)):
            raise UserError(
                f"The directory {root.joinpath(*components[: level + 1])} is ambiguous: its "
                "siblings are crops, so it may or may not have tomato leaves. Move it out of the "
                "data root, or add 'tomato' to its name."
            )


def _is_color_variant(root: Path, components: Components) -> bool:
    return any(
        name in _COLOR_VARIANTS and root.joinpath(*components[:level], "color").is_dir()
        for level, name in enumerate(components)
    )
