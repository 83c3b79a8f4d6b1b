"""The data audit: findings that would invalidate a training run or its scores."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..io.files import atomic_write, write_json
from ..io.images import read_image
from ..io.terminal import format_table
from .dedup.graph import group_items
from .manifest import DatasetManifest, ImageRecord

FORMAT_VERSION = 1
_MAX_LISTED_FINDINGS = 10
_MAX_BORDER_TRAINING_IMAGES = 3000
_TILE_SIDE, _CAPTION_HEIGHT = 160, 28
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS = 100, 6
_SET_FINDINGS = (
    "shared_between_splits",
    "conflicting_labels",
    "exact_duplicates",
    "near_duplicates",
)


@dataclass(frozen=True)
class BorderScore:
    """The accuracy of a classifier of eight border pixels. The field names are JSON keys."""

    accuracy: float  # On the validation and test images.
    commonest_class: float  # The accuracy of always predicting the majority class.
    photos: int  # The number of validation and test images.


@dataclass(frozen=True)
class Audit:
    """The findings of `check_data`. Each inner list is one set of related images."""

    manifest: DatasetManifest
    shared_between_splits: list[list[ImageRecord]]
    conflicting_labels: list[list[ImageRecord]]
    exact_duplicates: list[list[ImageRecord]]
    near_duplicates: list[list[ImageRecord]]
    border: BorderScore | None

    @property
    def faults(self) -> int:
        """The number of findings to correct. Duplicates within one split are not faults."""
        findings = (self.manifest.unreadable, self.shared_between_splits, self.conflicting_labels)
        return sum(map(len, findings))

    def format_summary(self) -> str:
        """Return the manifest's summary and the findings as text."""
        findings = [
            ("FAULT", "Unreadable files", list(self.manifest.unreadable.values())),
            ("FAULT", "Groups in two splits", self._format_sets(self.shared_between_splits)),
            ("FAULT", "Images with two labels", self._format_sets(self.conflicting_labels)),
            ("note", "Sets of exact duplicates", self._format_sets(self.exact_duplicates)),
            ("note", "Sets of near duplicates", self._format_sets(self.near_duplicates)),
            ("note", "Classes that training would refuse", self.manifest.find_class_errors()),
        ]
        rows = [(title, len(items), level if items else "ok") for level, title, items in findings]
        lines = [
            self.manifest.format_summary(),
            "",
            format_table(("finding", "count", "status"), rows),
        ]
        if self.border:
            lines.append(
                f"Border pixels alone predict the class of {self.border.accuracy:.0%} of "
                f"{self.border.photos} held-out images (majority class: "
                f"{self.border.commonest_class:.0%})."
            )
        for _, title, items in findings:
            if items:
                lines += ["", f"{title}:", *(f"- {item}" for item in items[:_MAX_LISTED_FINDINGS])]
            if len(items) > _MAX_LISTED_FINDINGS:
                lines.append(f"- and {len(items) - _MAX_LISTED_FINDINGS} more, in the JSON output")
        return "\n".join(lines)

    def save_json(self, path: str | Path) -> None:
        """Write every finding to the JSON file `path`."""
        document = {
            "format_version": FORMAT_VERSION,
            "faults": self.faults,
            "counts": self.manifest.count_images(),
            "skipped": self.manifest.skipped,
            "unreadable": self.manifest.unreadable,
            **{
                name: [list(map(self._describe_image, images)) for images in getattr(self, name)]
                for name in _SET_FINDINGS
            },
            "border": self.border and asdict(self.border),
        }
        write_json(Path(path), document)

    def save_contact_sheet(self, path: str | Path) -> None:
        """Write a PNG file with one set of duplicates in each row, near duplicates first."""
        rows = (self.near_duplicates + self.exact_duplicates)[:_MAX_SHEET_ROWS]
        num_columns = min(max(map(len, rows), default=1), _MAX_SHEET_COLUMNS)
        row_height = _TILE_SIDE + _CAPTION_HEIGHT
        sheet = Image.new(
            "RGB", (num_columns * _TILE_SIDE, max(len(rows), 1) * row_height), "white"
        )
        if not rows:
            ImageDraw.Draw(sheet).text((4, 4), "No duplicates", "black")
        for row, records in enumerate(rows):
            for column, record in enumerate(records[:num_columns]):
                sheet.paste(self._draw_tile(record), (column * _TILE_SIDE, row * row_height))
        with atomic_write(Path(path)) as file:
            sheet.save(file, "PNG")

    def _describe_image(self, record: ImageRecord) -> dict[str, str]:
        return dict(
            path=str(record.path), label=self.manifest.classes[record.label], split=record.split
        )

    def _format_sets(self, image_sets: Sequence[Sequence[ImageRecord]]) -> list[str]:
        return [
            "\n  ".join(
                "{path} ({split}, {label})".format(**self._describe_image(r)) for r in records
            )
            for records in image_sets
        ]

    def _draw_tile(self, record: ImageRecord) -> Image.Image:
        tile = Image.new("RGB", (_TILE_SIDE - 2, _TILE_SIDE + _CAPTION_HEIGHT), "white")
        image = Image.fromarray(read_image(record.path, min_side=_TILE_SIDE))
        tile.paste(ImageOps.contain(image, (_TILE_SIDE, _TILE_SIDE)))
        caption = f"{record.split}, {self.manifest.classes[record.label]}\n{record.path.name[-26:]}"
        ImageDraw.Draw(tile).text((2, _TILE_SIDE), caption, "black", spacing=1)
        return tile


def audit_manifest(manifest: DatasetManifest) -> Audit:
    """Return the findings for the images of `manifest`."""

    def find_groups_with_differing_field(same: str, different: str) -> list[list[ImageRecord]]:
        image_sets = group_items(manifest.records, attrgetter(same))
        return [images for images in image_sets if len(set(map(attrgetter(different), images))) > 1]

    return Audit(
        manifest=manifest,
        shared_between_splits=find_groups_with_differing_field(same="group", different="split"),
        conflicting_labels=find_groups_with_differing_field(
            same="duplicate_set", different="label"
        ),
        exact_duplicates=find_groups_with_differing_field(same="content_hash", different="path"),
        near_duplicates=find_groups_with_differing_field(
            same="duplicate_set", different="content_hash"
        ),
        border=_score_border_pixels(manifest),
    )


def _score_border_pixels(manifest: DatasetManifest) -> BorderScore | None:
    from sklearn.ensemble import RandomForestClassifier  # Deferred: a slow import.

    training, held_out = manifest.select("train"), manifest.select("val") + manifest.select("test")
    if not training or not held_out:
        return None
    order = np.random.default_rng(0).permutation(len(training))[:_MAX_BORDER_TRAINING_IMAGES]
    training_data, (pixels, labels) = (
        ([r.signature.border.ravel() for r in records], [r.label for r in records])
        for records in ([training[i] for i in order], held_out)
    )
    forest = RandomForestClassifier(n_estimators=30, random_state=0).fit(*training_data)
    majority_accuracy = float(np.bincount(labels).max() / len(labels))
    return BorderScore(float(forest.score(pixels, labels)), majority_accuracy, len(labels))
