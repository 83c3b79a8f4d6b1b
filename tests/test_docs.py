"""Every Python block in the README and the docs runs, and every import path resolves.

A page's blocks run in order, in one namespace, in the directory that `example_directory` fills.
A block that starts with `_base_` is a config, whose model is built. A block that starts with
`# NAME.py`, or follows "Save this as `NAME.py`", is saved under that name and imported.
"""

import importlib
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmpretrain.registry import MODELS
from tiny import REPOSITORY_ROOT

FIXTURES = REPOSITORY_ROOT / "tests" / "released" / "fixtures"
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
PYTHON_BLOCK = re.compile(r"(?:Save this as\s+`(\w+)\.py`:\s+)?```python\n(.*?)```", re.DOTALL)
IMPORT_PATH = re.compile(
    r"`(?:mmpretrain_mambacnn\.)?((?:apis|data|datasets|engine|evaluation|export|inference|io"
    r"|models|ops|reporting|serving|zoo)(?:\.(?!(?:py|md|json|csv|yml|onnx)`)\w+)+)[`(]"
)


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    copies = {
        "images": ["photos", "images"],
        "leaves": ["my_photos", "my_images", "leaves"],
        "run": ["runs/mambacnn", "work_dirs/mambacnn_tomato"],
    }
    for source, targets in copies.items():
        for target in targets:
            shutil.copytree(FIXTURES / source, tmp_path / target)
    shutil.copytree(REPOSITORY_ROOT / "configs", tmp_path / "configs")
    shutil.copy(FIXTURES / "model.onnx", tmp_path)
    shutil.copy(min(FIXTURES.glob("leaves/healthy/*.jpg")), tmp_path / "leaf.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def create_scan_inputs():
    u, delta = torch.rand(2, 1, 6, 8)
    B, C = torch.rand(2, 1, 6, 4)
    return dict(u=u, delta=delta, A=-torch.rand(8, 4), B=B, C=C, D=torch.rand(8))


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if "```python" in text])
def test_python_blocks_run(page, example_directory):
    namespace = create_scan_inputs()
    for index, (module_name, code) in enumerate(PYTHON_BLOCK.findall(PAGES[page])):
        module_name = module_name or "".join(re.findall(r"\A# (\w+)\.py", code))
        path = Path(f"{module_name or f'block_{index}'}.py")
        path.write_text(code, encoding="utf-8")
        if re.search(r"^_base_ =", code, re.MULTILINE):
            init_default_scope("mmpretrain")
            MODELS.build(Config.fromfile(path).model)
        elif module_name:
            importlib.invalidate_caches()
            importlib.import_module(module_name)
        else:
            exec(compile(code, f"{page}, block {index}", "exec"), namespace)


@pytest.mark.parametrize("path", sorted(set(IMPORT_PATH.findall("\n".join(PAGES.values())))))
def test_import_path_resolves(path):
    assert resolve_name(f"mmpretrain_mambacnn.{path}") is not None
