"""The names that tables and figures show for classes and test conditions."""

from collections.abc import Mapping, Sequence

from ..errors import UserError
from ..evaluation.predictions import CONDITIONS

_DISPLAY_TITLES = {
    **{name: name.capitalize() for name in CONDITIONS},
    "hidden25": "25% hidden",
    "hidden50": "50% hidden",
    "Training photos": "Training images",
}


def format_title(title: str) -> str:
    """Return the display name of a test condition, or of a column of the CSV files."""
    return _DISPLAY_TITLES.get(title, title)


def format_classes(classes: Sequence[str], overrides: Mapping[str, str]) -> list[str]:
    """Return unique display names: `early_blight` becomes `Early blight`.

    Args:
        classes: The stored class names.
        overrides: The user's display name for any of them.

    Returns:
        One name for each class. Classes whose names would coincide keep their stored name.
    """
    if unknown := [name for name in overrides if name not in classes]:
        raise UserError(
            f"class_names has the unknown class {unknown[0]!r}. Choose from {', '.join(classes)}."
        )
    spaced = (" ".join(name.replace("_", " ").split()) for name in classes)
    names = [
        overrides.get(stored) or name[:1].upper() + name[1:]
        for stored, name in zip(classes, spaced, strict=True)
    ]
    return [n if names.count(n) == 1 else stored for n, stored in zip(names, classes, strict=True)]
