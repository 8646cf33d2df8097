PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
# By default glibc hands freed tensors back to the system, and getting them again is slow.
PYTEST := OMP_NUM_THREADS=1 MALLOC_TRIM_THRESHOLD_=2000000000 MALLOC_MMAP_THRESHOLD_=1000000000 \
	$(BIN)/python -m pytest -q --numprocesses logical --maxprocesses 4 --dist loadfile \
	--no-loadscope-reorder

.PHONY: demo lab test test-slow test-all lint

demo: .venv/installed
	$(BIN)/python -m interp.ablate --head L12H3

lab: .venv/installed-lab
	$(BIN)/jupyter lab notebooks

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) --dist worksteal -m slow

test-all: .venv/installed-dev
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# The tests' oracle for V4.1, and kvpress, pin packages that they do not need here.
.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,kvpress]'
	$(BIN)/python -m pip install --no-deps nemo-automodel==0.7.0 kvpress==0.5.5
	touch $@ .venv/installed

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@ .venv/installed
