"""The page's files and settings, which the server and the exported app share."""

import base64
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template

from PIL import Image, ImageDraw

from ..inference.prediction import ADVICE, LOOK_ALIKES
from ..inference.symptoms import SYMPTOMS

CONFIG_NAME = "app.json"
PREVIEW_SIDE = 640
# `mimetypes` reads the Windows registry, where `.js` can be `text/plain`.
MEDIA_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".onnx": "application/octet-stream",
    ".png": "image/png",
    ".wasm": "application/wasm",
}

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_ICON_SIDES = (192, 512)
_THEME_COLOR = "#14532d"


def build_page_files() -> dict[str, bytes]:
    """Return the content of each file that does not depend on the model, by file name."""
    texts = {
        path.name: path.read_text("utf-8")
        for path in sorted(_PAGE_DIRECTORY.iterdir())
        if path.suffix in MEDIA_TYPES
    }
    texts["index.html"] = _render_index(texts["index.html"], texts.pop("load_watchdog.js"))
    texts["manifest.json"] = _render_web_manifest()
    icons = {f"icon-{side}.png": _draw_icon(side) for side in _ICON_SIDES}
    return {name: text.encode() for name, text in texts.items()} | icons


def build_page_config(backend: str, classes: Sequence[str], synthetic: bool) -> dict[str, object]:
    """Return the keys of `app.json` that both backends, `server` and `device`, have."""
    return dict(
        backend=backend,
        classes=classes,
        synthetic=synthetic,
        symptoms=SYMPTOMS,
        advice=ADVICE,
        look_alikes=LOOK_ALIKES,
    )


def _render_index(template: str, inline_script: str) -> str:
    """Insert `inline_script`, and a policy that forbids requests to any other origin."""
    digest = base64.b64encode(hashlib.sha256(inline_script.encode()).digest()).decode()
    policy = (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        f"script-src 'self' 'wasm-unsafe-eval' 'sha256-{digest}'"
    )
    return Template(template).substitute(
        content_security_policy=policy, load_watchdog=inline_script
    )


def _render_web_manifest() -> str:
    icons = [
        dict(src=f"icon-{side}.png", sizes=f"{side}x{side}", type="image/png", purpose=purpose)
        for side in _ICON_SIDES
        for purpose in ("any", "maskable")
    ]
    manifest = dict(name="Tomato leaf check", short_name="Leaf check", icons=icons)
    colors = dict(background_color="#ffffff", theme_color=_THEME_COLOR)
    return json.dumps(dict(**manifest, **colors, start_url=".", display="standalone"), indent=1)


def _draw_icon(side: int) -> bytes:
    """Return a PNG of a leaf, inside the central region that every launcher's mask keeps."""
    image = Image.new("RGB", (1024, 1024), _THEME_COLOR)
    draw = ImageDraw.Draw(image)
    draw.chord((262, 262, 1262, 1262), 180, 270, "white")
    draw.chord((-238, -238, 762, 762), 0, 90, "white")
    draw.line((330, 694, 640, 384), _THEME_COLOR, 22)
    buffer = io.BytesIO()
    image.resize((side, side), Image.Resampling.LANCZOS).save(buffer, "PNG")
    return buffer.getvalue()
