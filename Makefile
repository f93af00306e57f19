PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DIGITS := fixtures/cases/digits

.PHONY: demo test lint install-check lowest-check

demo: $(VENV)/core-installed
	$(BIN)/kimport verify $(DIGITS)/model.h5 --input $(DIGITS)/input.npy --expected $(DIGITS)/predictions.npy

test: $(VENV)/dev-installed
	$(BIN)/pytest -n auto --dist worksteal -q

lint: $(VENV)/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check: $(VENV)/dev-installed
	bash .ci/check-install $(BIN)/python

lowest-check: $(VENV)/dev-installed
	bash .ci/check-lowest $(BIN)/python

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
