"""The labeled images of one data root."""

from dataclasses import dataclass, field

from ..record import ImageRecord


@dataclass
class Layout:
    """The images of the selected classes in one data root, and where their metadata was read.

    Attributes:
        records: The images, with the fields that the user stated.
        user_splits: The splits that the user stated, including those of unselected classes.
        skipped: A message for each file or directory that has no record.
        label_origin: Where the labels were read, for the summary.
        split_origin: Where the user's split was read, for the summary.
    """

    records: list[ImageRecord] = field(default_factory=list)
    user_splits: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)
    label_origin: str = ""
    split_origin: str = "the directory names"
