PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
VENV := .venv/installed
GENERATED := tests/model tests/simulation
# Tests and benchmarks start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test exclusive fast lint meanwhile bench soak airflow up down generate lock

demo: $(VENV) ## Run the movie pipeline on a local cluster
	hack/stack up-for-demo
	hack/stack run $(BIN)/python -m hack.demo

test: $(VENV) ## Lint, types and all tests but the soaks
	$(MAKE) --jobs 2 up fast FAST="$(addprefix --ignore=,$(GENERATED))"
	hack/stack run $(BIN)/pytest -q -n 3 --dist loadgroup -m "stack and not exclusive and not soak"
	$(MAKE) --jobs 2 exclusive meanwhile

# These tests mostly wait, which leaves a core for the linters and the generated histories.
exclusive:
	hack/stack run $(BIN)/pytest -q -m "exclusive and not soak"

meanwhile:
	nice -n 19 $(MAKE) lint
	nice -n 19 $(BIN)/pytest -q -m "not stack and not soak" $(GENERATED)

fast: $(VENV) ## The tests that need no cluster
	$(BIN)/pytest -q -n 2 -m "not stack and not soak" $(FAST)

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m hack.generate --check
	hack/stack lint

bench: up ## Time Dagwright beside a bare client, and with BESIDE=COMMIT beside that commit
	$(if $(BESIDE),hack/bench/beside $(BESIDE),hack/stack run $(BIN)/python -m hack.bench) $(BENCH)

soak: up ## Run the slow tests, simulate 100,000 histories, take out each guard, strike the real cluster, and apply extreme resources; about two hours
	$(BIN)/python -m tests.simulation --histories 100000
	$(BIN)/python -m tests.simulation --histories 5000 --kind lineage
	$(BIN)/python -m tests.simulation --histories 5000 --kind events
	$(BIN)/python -m tests.simulation --histories 2000 --kind calendar --no-sweeps
	$(BIN)/python -m tests.simulation.guards
	hack/stack run $(BIN)/pytest -q -m soak
	hack/stack run $(BIN)/pytest -q -s tests/simulation/soak_cluster.py tests/cluster/soak_long_logs.py tests/cluster/soak_code.py
	hack/stack run $(BIN)/pytest -q -s tests/extremes/soak_extremes.py tests/cluster/soak_memory.py tests/authoring/soak_large_files.py
	hack/stack run $(BIN)/pytest -q -s tests/store/soak_store.py tests/cluster/soak_store_pods.py

airflow: $(VENV) ## Import and run Airflow's example DAGs, and compare with Airflow's own runs of them
	$(BIN)/python -m hack.airflow

up: $(VENV) ## Start the cluster and the servers that tests need, build the image, install the chart
	hack/stack up

down: ## Remove what `demo` or `up` started
	hack/stack down

generate: $(VENV) ## Write the CRDs and the field reference from the models
	$(BIN)/python -m hack.generate

lock: ## Pin dependencies again (needs uv)
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o hack/locks/runtime.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev \
		-c hack/locks/runtime.txt -o hack/locks/dev.txt

$(VENV): pyproject.toml hack/locks/dev.txt
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later with venv is needed; name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --quiet --disable-pip-version-check -r hack/locks/dev.txt -e .
	touch $@
