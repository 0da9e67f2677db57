PYTHON ?= python3
TASK ?= face
BIN := .venv/bin

.PHONY: demo test lint gpu-report

demo: .venv/installed
	$(BIN)/lit-tasks fit --config configs/$(TASK)/demo.yaml

test: lint
	$(BIN)/pytest --numprocesses 2

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

gpu-report: .venv/installed
	$(BIN)/python -m benchmarks.gpu_report $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
