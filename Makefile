PYTHON ?= python3
BIN := .venv/bin
MICROMAMBA ?= micromamba

.PHONY: lab test test-conda lint check-all benchmarks

lab: .venv/lab.installed
	$(BIN)/jupyter lab --allow-root notebooks/00_tour.ipynb

test: .venv/dev.installed
	$(BIN)/python -m pytest

# The oldest supported stack, and the only one with pytorch3d.
test-conda: .conda/installed
	.conda/bin/python -c "import pytorch3d"
	.conda/bin/python -m cmrlab demo
	.conda/bin/python -m pytest -m "not browser"

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-all: lint test test-conda benchmarks

# These need the real scans: see docs/benchmarks.md.
benchmarks: .venv/dev.installed
	$(BIN)/python -m benchmarks.acdc
	$(BIN)/python -m benchmarks.sunnybrook
	$(BIN)/python -m benchmarks.bivme
	$(BIN)/python -m benchmarks.phantoms
	$(BIN)/python -m benchmarks.silver
	$(BIN)/python -m benchmarks.alignment
	$(BIN)/python -m benchmarks.function
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.realism
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.networks

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

.conda/installed: environment.yml pyproject.toml
	$(MICROMAMBA) create --yes --quiet --prefix $(CURDIR)/.conda --file environment.yml
	.conda/bin/python -m pip install --quiet hypothesis pytest
	touch $@
