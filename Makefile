PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint bench results

demo: .venv/core
	$(BIN)/speechprobe demo

test: .venv/dev
	$(BIN)/pytest

quick: .venv/dev
	$(BIN)/pytest -m "not slow" --ignore tests/extract --ignore tests/workflows

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA is a folder that holds LibriSpeech/ and the other corpora named in docs/development.md.
bench: .venv/dev
	$(BIN)/python -m benchmarks $(DATA)

results: .venv/dev
	$(BIN)/python -m results.regenerate $(DATA)

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'speechprobe needs Python 3.11 or newer')"
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
