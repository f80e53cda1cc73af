PYTHON ?= python3
BIN := .venv/bin
ON_TWO_CORES := -q --numprocesses 2 --dist worksteal

.PHONY: demo test pytest mypy docs quick compare bench gpu lowest newest

demo: .venv/installed
	$(BIN)/python examples/train_top_tagger.py

# mypy and Sphinx use one core each, so they run beside pytest.
test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 2 pytest mypy docs

# With bytecode in place, the processes that the tests start need not compile the package again.
pytest: .venv/installed
	$(BIN)/python -m compileall -q loader
	OMP_NUM_THREADS=1 $(BIN)/pytest $(ON_TWO_CORES)

mypy: .venv/installed
	$(BIN)/mypy

# The manual as a site, in build/docs. Any warning, such as a broken link, fails it.
docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/docs

# One case of each test that is not slow. It takes under a minute once the kernels are compiled.
quick: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --quick $(ON_TWO_CORES)

# The working tree against each earlier release. ARGS=--help lists the options.
compare: .venv/installed
	$(BIN)/python -m tests.compare $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks

# With the interpreter at hand, since a GPU machine has its own torch.
gpu:
	$(PYTHON) -m tests.gpu

# The tests, on the oldest versions that pyproject.toml allows. Use the oldest Python too: PYTHON=python3.11.
lowest:
	$(PYTHON) -m venv --clear build/lowest
	grep -oE '"[a-z0-9-]+(\[http\])?>=[0-9.]+' pyproject.toml | sed -E 's/"//; s/\[http\]//; s/>=/==/' \
		| grep -v ^setuptools= > build/lowest.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest.txt --editable ".[dev]"
	NUMBA_CACHE_DIR="$(CURDIR)/build/lowest/kernels" OMP_NUM_THREADS=1 build/lowest/bin/pytest $(ON_TWO_CORES)

# The tests, on the newest version of every package. Use the newest Python that onnxruntime has
# wheels for: PYTHON=python3.14. With torch 2.16, the tests that import torch_geometric 2.8 fail on that import.
newest:
	$(PYTHON) -m venv --clear build/newest
	build/newest/bin/pip install --quiet --editable ".[dev]"
	NUMBA_CACHE_DIR="$(CURDIR)/build/newest/kernels" OMP_NUM_THREADS=1 build/newest/bin/pytest $(ON_TWO_CORES)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
