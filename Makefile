PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/installed
NEWEST := .venv-newest
# uv cannot see behind pyenv's shims, so it is shown the versions themselves.
PYENV_BINS := $$(printf '%s:' "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.*/bin)
UV := PATH="$(PYENV_BINS)$$PATH" "$(BIN)/uv"

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-newest lint demo bench chaos soak test-servers clean

test: lint $(NEWEST)/installed
	"$(BIN)/pytest" --numprocesses 6 $(ARGS)

test-newest: $(NEWEST)/installed
	@test -e $< || { echo "There is no Python 3.12 or later."; exit 1; }
	$(UV) pip install --quiet --python $(NEWEST) --requirement requirements-dev.txt
	$(NEWEST)/bin/pytest --numprocesses 6 $(ARGS)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" tools/lint_lua.py

# In a scratch folder, so that each run starts with an empty server.
demo: $(READY)
	@scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && cp examples/*.py examples/*.csv "$$scratch" && cd "$$scratch" && \
	echo "== Taxi: a serial backfill of two rules, on two worker processes" && \
	"$(BIN)/duetime" dev taxi:app --processes 2 -- "$(BIN)/python" taxi.py && \
	echo "== Ride search: offers in timed batches" && \
	"$(BIN)/duetime" dev rides:app -- "$(BIN)/python" rides.py

bench: $(READY)
	PATH="$(BIN):$(PYENV_BINS)$$PATH" PYTHONPATH=tests python -m benchmarks $(ARGS)

chaos: $(READY)
	PYTHONPATH=tests "$(BIN)/python" -m chaos $(ARGS)

soak: $(READY)
	"$(BIN)/python" -m benchmarks.soak $(ARGS)

test-servers: $(READY)
	PYTHONPATH=tests "$(BIN)/python" -m support.matrix $(ARGS)

$(READY): requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --requirement requirements-dev.txt
	"$(BIN)/python" -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# Django 6 needs Python 3.12 or later: the newest that is installed, else one that uv fetches.
$(NEWEST)/installed: $(READY)
	@newest=$$($(UV) python list '>=3.12' --only-installed | sed -n '1s/^cpython-\([0-9.]*\).*/\1/p'); \
	if $(UV) venv --quiet --clear --python "$${newest:->=3.12}" $(NEWEST); then \
	  $(UV) pip install --quiet --python $(NEWEST) --constraint requirements-dev.txt --editable ".[django]" && touch $@; \
	else echo "There is no Python 3.12 or later, so the tests of Django 6 are skipped."; fi

clean:
	rm -rf "$(VENV)" $(NEWEST) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
