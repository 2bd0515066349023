# Each target needs only Python 3.11 or newer, and installs what it uses into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# `make test CONSTRAINTS=` installs the newest versions instead of the pinned ones, which are for Python 3.11.
CONSTRAINTS ?= constraints.txt
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check $(CONSTRAINTS:%=--constraint %) --editable

.PHONY: demo test lint bench clean
.PRECIOUS: $(VENV)/with-%

demo: $(VENV)/base
	$(BIN)/stepwell demo

# ARGS goes to pytest, or to the benchmark: make bench ARGS="--only minilm"
test: $(VENV)/with-test
	$(BIN)/pytest --numprocesses=auto $(ARGS)

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(VENV)/pyvenv.cfg:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "stepwell needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv $(VENV) || (rm -f $@; false)

$(VENV)/base: pyproject.toml $(CONSTRAINTS) | $(VENV)/pyvenv.cfg
	$(INSTALL) .
	@touch $@

$(VENV)/with-%: pyproject.toml $(CONSTRAINTS) | $(VENV)/pyvenv.cfg
	$(INSTALL) '.[$*]'
	@touch $@
