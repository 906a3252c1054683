PYTHON ?= python3
BIN := .venv/bin
# Test files run side by side, each on one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test quick lint bench results

demo: .venv/core
	$(BIN)/speechprobe demo

test: .venv/dev
	$(PYTEST)

quick: .venv/dev
	$(PYTEST) -m "not slow" --ignore tests/extract --ignore tests/workflows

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
