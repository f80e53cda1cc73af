PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs quick compare bench gpu lowest

demo: .venv/installed
	$(BIN)/python examples/train_top_tagger.py

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal

# The manual as a site, in build/docs. Any warning, such as a broken link, fails it.
docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/docs

# One case of each test that is not slow. It takes under a minute once the kernels are compiled.
quick: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --quick --numprocesses 2 --dist worksteal

# The working tree against each earlier release. ARGS=--help lists the options.
compare: .venv/installed
	$(BIN)/python -m tests.compare $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks

# With the interpreter at hand, since a GPU machine has its own torch.
gpu:
	$(PYTHON) -m tests.gpu

# The tests, on the oldest versions that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear build/lowest
	grep -oE '"[a-z0-9-]+(\[http\])?>=[0-9.]+' pyproject.toml | sed -E 's/"//; s/\[http\]//; s/>=/==/' \
		| grep -vE '^(setuptools|torch)=' > build/lowest.txt
	grep ^torch== constraints.txt >> build/lowest.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest.txt --editable ".[dev]"
	NUMBA_CACHE_DIR=build/lowest/kernels OMP_NUM_THREADS=1 build/lowest/bin/pytest -q --numprocesses 2 --dist worksteal

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
