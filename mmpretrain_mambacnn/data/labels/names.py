"""Recognition of split names, dates and generic names in directory names and table cells."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...io.split_file import SPLIT_NAMES
from .classes import tokenize_label

# One capture group for each of `SPLIT_NAMES`.
_SPLIT_KEYWORD = re.compile(
    r"\d*(?:tomato)?(?:"
    r"(train(?:ing)?|entrenamiento|entra[iî]nement|trein(?:o|amento)|训练集?)"
    r"|(val(?:id(?:ate|ation|aci[oó]n|a[cç][aã]o)?)?|dev|验证集?)"
    r"|(test(?:ing|e)?|holdout|prueba|测试集?)"
    r")(?:set|data|images)?\d*"
)
_GENERIC_TOKEN = re.compile(r"(data)?(set)?s?|(image|img|photo|picture|pic|file)s?|split|tomato")
_DATE = re.compile(r"(19|20)\d\d(\D?\d\d?){0,2}|\d\d?\D\d\d?\D(19|20)?\d\d")


class SplitName(NamedTuple):
    """A name that contains a split keyword."""

    split: str
    remainder: str  # The other significant tokens: "potato" in "potato_train", "" in "Test (20%)".


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> SplitName | None:
    """Parse a name such as ``Valid`` or ``tomato_train``. It must name exactly one split."""
    matches = [(token, _SPLIT_KEYWORD.fullmatch(token)) for token in tokenize_label(name)]
    splits = {SPLIT_NAMES[m.lastindex - 1] for _, m in matches if m and m.lastindex}
    others = [token for token, match in matches if not match and not is_generic_name(token)]
    is_significant = any(not token.isdigit() and token != "leaf" for token in others)
    return SplitName(splits.pop(), " ".join(others) * is_significant) if len(splits) == 1 else None


def find_split(names: Iterable[str]) -> str | None:
    """Return the split of the last name, preferring names that are only a split keyword."""
    parsed = [split_name for split_name in map(parse_split_name, names) if split_name]
    return ([name for name in parsed if not name.remainder] or parsed)[-1].split if parsed else None


def is_generic_name(name: str) -> bool:
    """Return whether `name` is like ``images`` or ``tomato data``, which identify nothing."""
    return all(map(_GENERIC_TOKEN.fullmatch, tokenize_label(name)))


def is_date(name: str) -> bool:
    """Return whether `name` is a year or a numeric date."""
    return bool(_DATE.fullmatch(name))


@lru_cache(maxsize=4096)
def select_identifying_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the directory names that may identify a plant or a clip."""
    return tuple(n for n in names if not (is_date(n) or is_generic_name(n) or parse_split_name(n)))
