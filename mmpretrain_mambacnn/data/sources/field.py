"""The sources of the download `field-tomato11`, which the eleven-class recipe trains on."""

from pathlib import Path

from .base import DataSource

# Each field image with its class directory, its source and its group of near-duplicates. A
# name that ends in `-wide` marks a frame that no leaf fills. Groups and marks are model-labelled.
FILE_LIST = Path(__file__).with_name("field_images.tsv")

FIELD_DOWNLOAD = "field-tomato11"

# The output directory of each further PlantVillage class.
LAB_DIRECTORIES = {
    "lab/bacterial_spot": ["raw/color/Tomato___Bacterial_spot"],
    "lab/yellow_leaf_curl": ["raw/color/Tomato___Tomato_Yellow_Leaf_Curl_Virus"],
    "lab/spider_mites": ["raw/color/Tomato___Spider_mites Two-spotted_spider_mite"],
    "lab/mosaic_virus": ["raw/color/Tomato___Tomato_mosaic_virus"],
}

# Both repositories are mirrors. docs/model_card.md credits the publishers.
FIELD_SOURCES = (
    DataSource(
        name="taiwan",
        repository="ImmanuelPartogi/DeepTomatoScan",
        commit="f24bd89f573af7d3d0f472015c972f28c44ab6fd",
        file_lists={FIELD_DOWNLOAD: FILE_LIST},
    ),
    DataSource(
        name="roboflow",
        repository="return45678/datasets",
        commit="8966e273de8234fdf03bac5dd15ec988ffcda59d",
        file_lists={FIELD_DOWNLOAD: FILE_LIST},
    ),
)
