PYTHON ?= python3
TASK ?= face
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/lit-tasks fit --config configs/$(TASK)/demo.yaml

test: lint
	$(BIN)/pytest --numprocesses 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
