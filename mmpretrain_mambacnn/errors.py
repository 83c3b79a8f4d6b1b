"""The exception that the command line reports without a traceback."""

from importlib.util import find_spec


class UserError(Exception):
    """Invalid input, option or environment. The message names the cause."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `UserError` with an install command if any of the `modules` of `extra` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(
            f"This needs the '{extra}' extra. Install it with: pip install {' '.join(missing)}"
        )
