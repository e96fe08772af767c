PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/installed

.PHONY: test lint demo bench chaos soak test-servers clean

test: lint
	"$(BIN)/pytest" --numprocesses 4 $(ARGS)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# In a scratch folder, so that each run starts with an empty server.
demo: $(READY)
	@scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && cp examples/*.py examples/*.csv "$$scratch" && cd "$$scratch" && \
	echo "== Taxi: a serial backfill of two rules, on two worker processes" && \
	"$(BIN)/duetime" dev taxi:app --processes 2 -- "$(BIN)/python" taxi.py && \
	echo "== Ride search: offers in timed batches" && \
	"$(BIN)/duetime" dev rides:app -- "$(BIN)/python" rides.py

bench: $(READY)
	"$(BIN)/python" -m pip install --quiet --requirement benchmarks/requirements.txt
	PATH="$(BIN):$$PATH" python -m benchmarks $(ARGS)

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

clean:
	rm -rf "$(VENV)" .mypy_cache .pytest_cache .ruff_cache .import_linter_cache
