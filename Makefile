PYTHON ?= python3
BIN := .venv/bin
MICROMAMBA ?= micromamba

# Two processes of one thread each get through the tests sooner than one of two threads.
PYTEST := -m pytest --numprocesses 2 --dist loadgroup
test test-conda test-slow: export OMP_NUM_THREADS = 1

.PHONY: lab book test test-conda test-slow lint check-all benchmarks

lab: .venv/lab.installed
	$(BIN)/jupyter lab --allow-root notebooks/00_tour.ipynb

# The last lesson has its pictures only if the conda environment is there.
book: .venv/book.installed
	$(BIN)/python -m book.build build/book $(if $(wildcard .conda/installed),--pytorch3d .conda/bin/python)

test: .venv/dev.installed
	$(BIN)/python $(PYTEST) -m "not slow"

# The oldest supported stack, and the only one with pytorch3d. test-slow runs the rest of the tests there.
ON_CONDA := tests/geometry tests/measures tests/networks tests/data tests/viz tests/test_cli.py \
	tests/tracking/test_learned.py tests/tracking/test_result.py tests/training/test_loop.py tests/workflows/test_export.py
test-conda: .conda/installed
	.conda/bin/python -c "import pytorch3d"
	.conda/bin/python $(PYTEST) -m "not slow and not browser" tests/test_notebooks.py $(ON_CONDA) \
		-k "not test_a_lesson_runs or pytorch3d"

test-slow: .venv/dev.installed .conda/installed
	$(BIN)/python $(PYTEST) -m slow
	.conda/bin/python $(PYTEST) -m "not slow and not browser" $(addprefix --ignore=,$(ON_CONDA))
	.conda/bin/python $(PYTEST) -m slow tests/test_notebooks.py -k pytorch3d

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-all: lint test test-conda test-slow book benchmarks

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
	$(BIN)/python -m benchmarks.loading
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.sizes
	$(BIN)/python -m benchmarks.lessons
	$(BIN)/python -m benchmarks.networks

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

.conda/installed: environment.yml pyproject.toml
	$(MICROMAMBA) create --yes --quiet --prefix $(CURDIR)/.conda --file environment.yml
	.conda/bin/python -m pip install --quiet hypothesis pytest pytest-xdist
	touch $@
