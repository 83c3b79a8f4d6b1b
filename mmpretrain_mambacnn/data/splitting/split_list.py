"""Split lists: split files that define a benchmark as exactly these images in these splits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import UserError
from ...io.discovery import find_images
from ...io.files import Paths, expand_user_path, to_path_list
from ...io.split_file import SplitFile, read_split_file
from ..dedup.graph import group_items
from ..labels.classes import match_class
from ..record import ImageRecord
from .assignment import apply_entry

_PACKAGED_DIRECTORY = Path(__file__).with_name("lists")
_SUFFIX = ".json.xz"


def read_split_list(name: str | Path) -> SplitFile:
    """Read the packaged list `name`, or the split file at the path `name`."""
    packaged = {p.name.removesuffix(_SUFFIX): p for p in _PACKAGED_DIRECTORY.glob(f"*{_SUFFIX}")}
    path = packaged.get(str(name)) or expand_user_path(name)
    if not path.is_file():
        raise UserError(
            f"split_list={str(name)!r} is neither a split file nor one of: {', '.join(packaged)}."
        )
    return read_split_file(path)


def contains_split_list(name: str | Path, data_root: Paths) -> bool:
    """Return whether `data_root` has every file name of the split list. No image is read."""
    roots = (root for root in to_path_list(data_root) if root.is_dir())
    names = {path.name for root in roots for path in find_images(root)}
    return all(Path(entry.path).name in names for entry in read_split_list(name).images)


def apply_split_list(
    records: Sequence[ImageRecord], classes: Sequence[str], name: str | Path
) -> list[ImageRecord]:
    """Return the records that the list has, with its splits and groups.

    Images are matched by content hash and class. The list's images of other classes are ignored.

    Raises:
        UserError: If a listed image is not among `records`.
    """
    available = {
        (same[0].content_hash, same[0].label): same
        for same in group_items(records, lambda record: (record.content_hash, record.label))
    }
    listed, missing, group_numbers = {}, [], dict[str, int]()
    for entry in read_split_list(name).images:
        if (label := match_class(entry.class_name, classes)) is None:
            continue
        if candidates := available.get((entry.content_hash, label)):
            # Among byte-identical files, prefer the one with the listed name.
            record = max(candidates, key=lambda r: r.path.name == Path(entry.path).name)
            candidates.remove(record)
            group_number = group_numbers.setdefault(entry.group, len(group_numbers))
            listed[record.path] = replace(apply_entry(record, entry), root_group=group_number)
        else:
            missing.append(entry.path)
    if missing:
        raise UserError(
            f"data_root lacks {len(missing)} images of split_list={str(name)!r}, such as "
            f"{missing[0]}. The files must be byte-identical to the publisher's. Download them "
            "again, or unset split_list."
        )
    return [listed[record.path] for record in records if record.path in listed]
