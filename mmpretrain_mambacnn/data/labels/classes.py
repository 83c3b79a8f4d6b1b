"""The paper's five classes, and the normalization of raw labels to class names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache

from ...errors import UserError

CLASSES = ("healthy", "early_blight", "late_blight", "leaf_mold", "septoria_leaf_spot")
_OTHER_TOMATO_CLASSES = (
    "bacterial_spot",
    "yellow_leaf_curl",
    "spider_mites",
    "mosaic_virus",
    "powdery_mildew",
    "leaf_miner",
    "target_spot",
)

_CROP_NAMES = (
    "apple aubergine banana barley bean bell blueberry brinjal cabbage capsicum carrot cassava "
    "cauliflower celery cherry chili chilli citrus coffee corn cotton cucumber eggplant grape "
    "groundnut guava lemon lettuce maize mango melon okra onion orange papaya pea peach peanut "
    "pear pepper potato pumpkin raspberry rice soyabean soybean spinach squash strawberry "
    "sugarcane sunflower tea tobacco tomato watermelon wheat zucchini"
)
_CROPS = frozenset(_CROP_NAMES.split())
_SYNONYMS = {
    "health": "healthy",
    "mould": "mold",
    "grey": "gray",
    "leaves": "leaf",
    "spots": "spot",
    **{crop + ending: crop for crop in _CROPS for ending in ("s", "es")},
    **{f"{crop[:-1]}ies": crop for crop in _CROPS if crop.endswith("y")},
}
_STOP_WORDS = frozenset({"leaf", "disease", "tomato"})
_KEY_ALIASES = {
    "leafmold": "mold",
    "leafmould": "mold",
    "septoria": "septoriaspot",
    "septorialeafspot": "septoriaspot",
    "yellowvirus": "yellowcurl",
    "yellowcurlvirus": "yellowcurl",
    "leafminer": "miner",
    "miners": "miner",
    "spidermite": "spidermites",
    "twospottedspidermite": "spidermites",
    "spidermitestwospottedspidermite": "spidermites",
    "twospottedspidermites": "spidermites",
}
# Distinct diseases whose names contain the key of leaf mold.
_OTHER_MOLDS = frozenset({"graymold", "whitemold", "sootymold", "blackmold"})


@cache
def tokenize_label(raw_label: str) -> tuple[str, ...]:
    """Split a name into lowercase words, with plurals and regional spellings normalized."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", raw_label))
    # Splitting at ASCII punctuation alone keeps the combining marks of other scripts.
    tokens = re.split(r"[\s!-/:-@\[-`{-~]+", spaced.casefold())
    return tuple(_SYNONYMS.get(token, token) for token in tokens if token)


def _get_significant_tokens(raw_label: str) -> list[str]:
    tokens = tokenize_label(raw_label)
    if "leaf" in tokens and is_crop_name(raw_label):
        tokens = (*tokens, "healthy")  # PlantDoc's "Tomato leaf"
    return [token for token in tokens if token not in _STOP_WORDS] or list(tokens)


def is_crop_name(raw_label: str) -> bool:
    """Return whether a name is only a crop, as in ``Potato`` or ``Tomato leaves``."""
    tokens = set(tokenize_label(raw_label)) - {"leaf", "disease"}
    return bool(tokens) and tokens <= _CROPS


def is_tomato_class(raw_label: str) -> bool:
    """Return whether `raw_label` names a tomato condition that this package knows."""
    return match_class(raw_label, CLASSES + _OTHER_TOMATO_CLASSES) is not None


def contains_crop_name(raw_label: str) -> bool:
    """Return whether any word of `raw_label` is a crop."""
    return not _CROPS.isdisjoint(tokenize_label(raw_label))


def prefix_crop_name(parents: Sequence[str], raw_label: str) -> str:
    """Prefix `raw_label` with the crop of its nearest parent, unless that crop is tomato."""
    for name in (raw_label, *reversed(parents)):
        if crops := [token for token in tokenize_label(name) if token in _CROPS]:
            return (
                raw_label
                if name == raw_label or "tomato" in crops
                else " ".join([*crops, raw_label])
            )
    return raw_label


@cache
def compute_class_key(raw_label: str) -> str:
    """Return a key that all raw labels of one class share. The default crop is tomato."""
    # "0_healthy" is healthy, but "10 percent" is not "20 percent".
    numbered = re.fullmatch(r"\d+[\W_]+(.+)", raw_label)
    if numbered and match_class(numbered[1], CLASSES) is not None:
        return compute_class_key(numbered[1])
    key = "".join(f"{w}." if w[-1].isdigit() else w for w in _get_significant_tokens(raw_label))
    return _KEY_ALIASES.get(key, key)


def normalize_class_name(raw_label: str) -> str:
    """Return the class name for a raw label."""
    for name in CLASSES:
        if compute_class_key(name) == compute_class_key(raw_label):
            return name
    tokens = tokenize_label(raw_label)
    name = "_".join([token for token in tokens if token != "tomato"] or tokens)
    return name.removeprefix("leaf_") if tokens[:2] == ("tomato", "leaf") else name


def collect_class_names(raw_labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct class names: those of `CLASSES` in order, then the others sorted."""
    names = {
        compute_class_key(s): normalize_class_name(s)
        for s in sorted(set(raw_labels), key=normalize_class_name)
    }
    found = set(names.values())
    return (*(name for name in CLASSES if name in found), *sorted(found - set(CLASSES)))


def validate_distinct_classes(classes: Sequence[str]) -> None:
    """Raise `UserError` if two entries of `classes` name the same class."""
    seen: dict[str, str] = {}
    for name in classes:
        if compute_class_key(name) in seen:
            raise UserError(
                f"classes has both '{seen[compute_class_key(name)]}' and '{name}', which are the "
                "same class. Remove one."
            )
        seen[compute_class_key(name)] = name


def match_class(raw_label: str, classes: Sequence[str]) -> int | None:
    """Return the index of the class that `raw_label` names, if any."""
    return _index_classes(tuple(classes)).get(compute_class_key(raw_label))


@cache
def _index_classes(classes: tuple[str, ...]) -> dict[str, int]:
    return {compute_class_key(name): label for label, name in enumerate(classes)}


def find_similar_classes(raw_label: str, classes: Sequence[str]) -> list[str]:
    """Return the classes that an unmatched label such as ``blight`` might mean."""
    tokens = set(_get_significant_tokens(raw_label))
    crop, separator, _ = raw_label.partition("___")
    is_another_crop = separator and "tomato" not in tokenize_label(crop)
    if not tokens or is_another_crop or compute_class_key(raw_label) in _OTHER_MOLDS:
        return []
    return [
        name
        for name in classes
        if tokens & _CROPS == (class_tokens := set(_get_significant_tokens(name))) & _CROPS
        and (tokens <= class_tokens or class_tokens <= tokens or _is_misspelling(raw_label, name))
    ]


def _is_misspelling(raw_label: str, name: str) -> bool:
    """Detect a misspelling of one of `CLASSES`. User-defined classes may differ by one letter."""
    raw_key, key = compute_class_key(raw_label), compute_class_key(name)
    is_close = len(raw_key) > 4 and SequenceMatcher(None, raw_key, key).ratio() >= 0.82
    return is_close and match_class(name, CLASSES) is not None
