"""The record of one image. Each stage of `build_manifest` fills in its own fields."""

from dataclasses import dataclass, field
from pathlib import Path

from .dedup.signatures import BLANK_SIGNATURE, Signature
from .sources.filenames import FilenameMetadata

LEFT_OUT_REASONS = {
    "leak": "their group has an image in a later split (train, val, test)",
    "conflict": "the same image has two labels",
    "user_test": "they are in the user's test split, which folds and test_root do not use",
    "spare": "they exceed train_fraction",
}


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """One labeled image.

    Attributes:
        path: The absolute path of the file.
        raw_label: The class as spelled in the directory name or the label table.
        user_split: The split that the user stated, if any.
        user_group: The value of the label table's group column, if any.
        subdirectories: The directories below the class directory that may be a plant or a clip.
        label: The index of the class in `DatasetManifest.classes`.
        root_index: The index of the data root in `DatasetManifest.roots`.
        source: The name of the data root, unique within a manifest.
        is_lab_image: Whether the image shows one leaf on a plain background.
        content_hash: The first 32 hexadecimal digits of the file's SHA-256.
        signature: The thumbnails and capture time.
        filename: The metadata parsed from the file name.
        duplicate_set: An identifier shared by exact and near duplicates.
        group: An identifier shared by the images of one physical leaf, in any class and root.
        group_evidence: What relates the image to others, such as 'subdirectory', if anything.
        root_group: As `group`, from the evidence within the image's root only.
        block: An identifier of the unit that a computed split allocates, within a root and class.
        split: 'train', 'val' or 'test'.
        left_out: None if the image is used, else the key of the reason in `LEFT_OUT_REASONS`.
    """

    path: Path
    raw_label: str
    user_split: str | None = None
    user_group: str = ""
    subdirectories: tuple[str, ...] = ()
    label: int = -1
    root_index: int = 0
    source: str = ""
    is_lab_image: bool = False
    content_hash: str = ""
    signature: Signature = field(default=BLANK_SIGNATURE, repr=False, compare=False)
    filename: FilenameMetadata = field(default=FilenameMetadata(), repr=False)
    duplicate_set: int = -1
    group: str = ""
    group_evidence: str = ""
    root_group: int = -1
    block: int = -1
    split: str = ""
    left_out: str | None = None

    @property
    def stratum(self) -> tuple[int, int]:
        """The root index and the label. Each stratum is split independently."""
        return self.root_index, self.label
