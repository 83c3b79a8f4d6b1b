"""Copies the configs and the model index into the wheel. The rest is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            target = Path(self.build_lib, "mmpretrain_mambacnn", ".mim")
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(
                "configs", target / "configs", ignore=shutil.ignore_patterns("__pycache__")
            )
            shutil.copy("model-index.yml", target)


setup(cmdclass={"build_py": BuildWithConfigs})
