PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint check-all benchmarks

lab: .venv/lab.installed
	$(BIN)/jupyter lab --allow-root notebooks/00_tour.ipynb

test: .venv/dev.installed
	$(BIN)/python -m pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-all: lint test benchmarks

# These need the real scans: see docs/benchmarks.md.
benchmarks: .venv/dev.installed
	$(BIN)/python -m benchmarks.acdc
	$(BIN)/python -m benchmarks.sunnybrook
	$(BIN)/python -m benchmarks.bivme
	$(BIN)/python -m benchmarks.phantoms
	$(BIN)/python -m benchmarks.realism
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@
