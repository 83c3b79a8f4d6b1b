"""The public data sources. A new source is one more record in `SOURCES`."""

import re

from .base import DataSource
from .field import FIELD_DOWNLOAD, FIELD_SOURCES, FILE_LIST, LAB_DIRECTORIES

_PLANTVILLAGE_CLASSES = (
    "healthy",
    "Early_blight",
    "Late_blight",
    "Leaf_Mold",
    "Septoria_leaf_spot",
)
_PLANTVILLAGE_NEGATIVES = (
    "Bacterial_spot",
    "Spider_mites Two-spotted_spider_mite",
    "Tomato_Yellow_Leaf_Curl_Virus",
)
_PLANTDOC_CLASSES = (
    "Tomato leaf",
    "Tomato Early blight leaf",
    "Tomato leaf late blight",
    "Tomato mold leaf",
    "Tomato Septoria leaf spot",
)
_PLANTDOC_NEGATIVES = (
    "Apple leaf",
    "Apple rust leaf",
    "Apple Scab Leaf",
    "Bell_pepper leaf",
    "Bell_pepper leaf spot",
    "Cherry leaf",
    "Corn Gray leaf spot",
    "Corn leaf blight",
    "Corn rust leaf",
    "grape leaf",
    "grape leaf black rot",
    "Peach leaf",
    "Tomato leaf bacterial spot",
    "Tomato leaf mosaic virus",
    "Tomato leaf yellow virus",
)

SOURCES = (
    DataSource(
        name="plantvillage",
        repository="spMohanty/PlantVillage-Dataset",
        commit="40789680ba2e6382608dba47b397688fcbd0d04a",
        downloads={
            "plantvillage": {".": ["leaf-map.json"]}
            | {
                f"raw/color/Tomato___{n}": [f"raw/color/Tomato___{n}"]
                for n in _PLANTVILLAGE_CLASSES
            },
            "out-of-scope": {
                f"lab/Tomato___{n}": [f"raw/color/Tomato___{n}"] for n in _PLANTVILLAGE_NEGATIVES
            },
            FIELD_DOWNLOAD: LAB_DIRECTORIES,
        },
        is_lab=True,
        filename_pattern=re.compile(r"___.* "),
        # Four digits after "Leaf" are the camera's sequence number, not a leaf number.
        leaf_pattern=re.compile(r"([A-Z][A-Z\d_.]+?)(?:ES|_PS)? [Ll]eaf (\d{1,3})(?!\d)"),
        max_images_per_leaf=7,
    ),
    DataSource(
        name="plantdoc",
        repository="pratikkayal/PlantDoc-Dataset",
        commit="5467f6012d78d1c446145d5f582da6096f852ae8",
        downloads={
            "plantdoc": {
                f"{split}/{n}": [f"{split}/{n}"]
                for split in ("train", "test")
                for n in _PLANTDOC_CLASSES
            },
            "out-of-scope": {
                f"field/{n}": [f"train/{n}", f"test/{n}"] for n in _PLANTDOC_NEGATIVES
            },
            FIELD_DOWNLOAD: {
                f"other-crops/train/{n}": [f"train/{n}", f"test/{n}"]
                for n in _PLANTDOC_NEGATIVES
                if not n.startswith("Tomato")
            },
        },
        file_lists={FIELD_DOWNLOAD: FILE_LIST},
    ),
    *FIELD_SOURCES,
)
DOWNLOAD_NAMES = tuple(sorted({name for source in SOURCES for name in source.download_names}))
