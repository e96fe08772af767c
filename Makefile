PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/installed
NEWEST := .venv-newest
LOWEST := .venv-lowest
# The benchmarks look for other Pythons, and cannot see behind pyenv's shims.
PYENV_BINS := $$(printf '%s:' "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/3.*/bin)
UV := "$(BIN)/uv"

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-versions lint demo bench chaos soak test-servers clean

test: lint $(NEWEST)/installed
	"$(BIN)/pytest" --numprocesses 6 --dist worksteal $(ARGS)

# All tests on Python 3.14, and on 3.11 with the lowest versions that pyproject.toml allows.
test-versions: $(NEWEST)/installed
	$(UV) pip install --quiet --python $(NEWEST) --requirement requirements-dev.txt
	$(NEWEST)/bin/pytest --numprocesses 6 $(ARGS)
	$(UV) venv --quiet --clear --python "$(BIN)/python" $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST) --requirement requirements-dev.txt
	$(UV) pip install --quiet --python $(LOWEST) --upgrade --resolution lowest-direct --editable ".[standard,otel,django,pydantic]" "opentelemetry-sdk>=1.30"
	$(LOWEST)/bin/pytest --numprocesses 6 $(ARGS)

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

# Python 3.14 comes from conda-forge, as the server does. Django 6 needs it too.
$(NEWEST)/installed: $(READY)
	python=$$("$(BIN)/python" -c 'from duetime._store.server_binary import fetch_program; print(fetch_program("python", "3.14.*"))') && \
	$(UV) venv --quiet --clear --python "$$python" $(NEWEST)
	$(UV) pip install --quiet --python $(NEWEST) --constraint requirements-dev.txt --editable ".[django]"
	touch $@

clean:
	rm -rf "$(VENV)" $(NEWEST) $(LOWEST) .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
