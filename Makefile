PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gpu

demo: .venv/installed
	$(BIN)/python examples/train_top_tagger.py

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

bench: .venv/installed
	$(BIN)/python -m benchmarks

# With the interpreter at hand, since a GPU machine has its own torch.
gpu:
	$(PYTHON) -m tests.gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
