PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick test-gpu lint

setup: .venv/installed

# mmcv asks for the desktop OpenCV, which needs libGL. The headless build goes over it.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless
	touch $@

demo: setup
	$(BIN)/mambacnn demo

test: setup
	$(BIN)/python -m pytest -n 2

test-quick: setup
	$(BIN)/python -m pytest -n 2 -m "not slow"

test-gpu: setup
	$(BIN)/python benchmarks/gpu_check.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
