"""The description of a public data source."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class DataSource(NamedTuple):
    """A public data set: its download, its file-name rules, and whether it is a lab set.

    Attributes:
        name: The identifier of the source.
        repository: The publisher's GitHub repository, as `owner/name`.
        commit: The revision to download.
        downloads: For each download name, the repository paths that fill each output directory.
        file_lists: For each download name, a TSV file with the columns `path` (the output),
            `repository` and `repository_path`. The source fetches the rows of its repository.
        is_lab: Whether each image shows one leaf on a plain background.
        filename_pattern: Matches the file names of this source. Such a name identifies the image
            in any directory.
        leaf_pattern: Matches an image title that names a leaf; captures the series and leaf number.
        max_images_per_leaf: The longest run of consecutive sequence numbers that shows one leaf.
    """

    name: str
    repository: str
    commit: str
    downloads: Mapping[str, Mapping[str, Sequence[str]]] = {}
    file_lists: Mapping[str, Path] = {}
    is_lab: bool = False
    filename_pattern: re.Pattern[str] | None = None
    leaf_pattern: re.Pattern[str] | None = None
    max_images_per_leaf: int = 1

    @property
    def download_names(self) -> set[str]:
        """The downloads to which this source contributes files."""
        return {*self.downloads, *self.file_lists}
