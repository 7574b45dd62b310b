PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-minimum lint

demo: .venv/core
	$(BIN)/etude demo

test: .venv/dev
	@# Many tests start a process, which compiles etude anew where Python writes no bytecode.
	$(BIN)/python -m compileall -q src tests benchmarks
	@# Three keep two cores busy, since many tests wait for a process or a socket.
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The tests that need no extra, with each of pyproject.toml's dependencies at its lower bound.
CORE_TESTS := tests/cli tests/data tests/engine tests/nn tests/released tests/report tests/storage \
	tests/families/skills tests/families/tokenizer tests/families/world \
	--ignore tests/data/formats/test_remote_shards.py \
	-k 'not (wandb or s3 or lpips or elevation or outage or stays_down or a_url_gives)'
MINIMUM := build/minimum

test-minimum:
	$(PYTHON) -m venv $(MINIMUM)
	sed -nE '/^dependencies/,/^]/s/ *"([^>]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml >$(MINIMUM)/pins.txt
	$(MINIMUM)/bin/python -m pip install --quiet --constraint $(MINIMUM)/pins.txt --editable . \
		hypothesis psutil pytest pytest-timeout
	$(MINIMUM)/bin/pytest $(CORE_TESTS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("etude needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@# It pins an old numpy that it does not need.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps openpi-client
	@touch $@ .venv/core
