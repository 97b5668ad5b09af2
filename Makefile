PYTHON_VERSION := $(strip $(shell cat .python-version))
ifeq ($(OS),Windows_NT)
PYTHON ?= py -$(PYTHON_VERSION)
BIN := .venv/Scripts
else
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
endif
CHECK_VERSION := -c "import sys; sys.exit(not sys.version.startswith('$(PYTHON_VERSION).'))" 2> /dev/null
INSTALL_STAMP := .venv/installed-$(PYTHON_VERSION)

.PHONY: setup demo test lint bench

setup: $(INSTALL_STAMP)

# An existing .venv of another Python version is replaced.
$(INSTALL_STAMP): pyproject.toml constraints.txt $(wildcard .venv/pyvenv.cfg)
	@$(BIN)/python $(CHECK_VERSION) || $(PYTHON) $(CHECK_VERSION) || { \
	    echo "mvpipe needs Python $(PYTHON_VERSION), but '$(PYTHON)' is missing or another version:" \
	        "run 'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)', or set PYTHON to its path." >&2; \
	    exit 1; }
	@$(BIN)/python $(CHECK_VERSION) && $(BIN)/python -m pip --version > /dev/null 2>&1 \
	    || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev,step,web]"
	touch $@

demo: setup
	$(BIN)/mvpipe run demo

test: setup
	$(BIN)/python -m compileall -q data render features models pipeline
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

bench: setup
	$(BIN)/python benchmarks/bench.py $(ARGS)
