PYTHON ?= $(firstword $(foreach name,python3 python3.14 python3.13 python3.12 python3.11,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest

.PHONY: run test lint format test-clients test-gitea test-browser test-systemd chaos bench reference golden pins

run: .venv/has-product  ## The demo; with DIR=path, watch that folder
	@if [ -n "$$DIR" ]; then exec $(BIN)/loopwarden serve "$$DIR"; else exec $(BIN)/loopwarden demo; fi

test: .venv/has-dev
	@$(BIN)/python -m compileall -q daemon  # once, and not in each daemon that a test starts
	$(PYTEST) -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

test-clients: .venv/has-dev  ## Real agent clients against a scripted model
	bash .ci/install-clients
	$(PYTEST) -m clients tests/clients $(ARGS)

test-gitea: .venv/has-dev
	bash .ci/install-gitea
	$(PYTEST) -m gitea tests/gitea $(ARGS)

test-browser: .venv/has-dev
	$(PYTEST) -m browser $(ARGS)

test-systemd: .venv/has-dev  ## The units under a real systemd, in namespaces; needs root
	$(PYTEST) -m systemd tests/systemd $(ARGS)

chaos: .venv/has-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/has-dev  ## Write the reference pages that come from the code
	$(BIN)/python -m tests.docs.reference

golden: .venv/has-dev  ## Record again what each sample story prints, in tests/golden
	$(BIN)/python -m tests.golden.recording

pins: .venv/has-bench
	{ head -1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable; } > .venv/pins
	mv .venv/pins constraints.txt

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "loopwarden needs Python 3.11 or later; name one with PYTHON=path" >&2; exit 1; }
	$(PYTHON) -m venv .venv

EXTRAS_dev := [dev]
EXTRAS_bench := [dev,bench]
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv ..."
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.$(EXTRAS_$*)'
	@touch $@
