# Each target sets up what it needs. Choose the interpreter of a new .venv with PYTHON=python3.13.

PYTHON ?= python3
WORKERS ?= $(shell n=$$(nproc); echo $$((n < 2 ? 2 : n > 8 ? 8 : n)))
UV ?= uv

BIN := .venv/bin
READY := .venv/ready
LOCK := requirements.lock

.PHONY: demo test test-gpu lint lock

demo: $(READY)
	$(BIN)/python examples/rank_sentences.py

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

# All that needs an NVIDIA GPU.
test-gpu: $(READY)
	$(BIN)/pytest -n $(WORKERS) -m cuda --need-gpu $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# Keeps the pins that still fit. ARGS=--upgrade takes the newest versions.
lock:
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

$(READY): $(LOCK) pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"trivet needs Python 3.11 or newer.\nFix: name one, as in make PYTHON=python3.12.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --no-deps --requirement $(LOCK)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q src
	touch $@
