PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs reference

demo: .venv/.core
	$(BIN)/wingspan demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict --quiet

reference: .venv/.dev
	$(BIN)/python docs/reference.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[torch,dask,serve,dev]"
	touch $@
