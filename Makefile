PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# Another release of Kubernetes for the tests, as in `make e2e KUBERNETES_VERSION=1.30.3`.
export KUBERNETES_VERSION
# The tests start the service hundreds of times, and would compile it anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test quick lint e2e

run: $(VENV)/.runtime
	$(BIN)/cardledger serve --demo

# The tests spend much of their time waiting, so it takes three to keep two cores busy.
test: lint browser
	$(BIN)/pytest --numprocesses 3

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The linters run beside the tests. The tests left out start other programs, replay a whole trace, or are `long`.
quick: $(VENV)/.dev
	$(MAKE) --jobs 2 --no-print-directory --output-sync lint quick-tests

.PHONY: quick-tests

quick-tests: $(VENV)/.dev
	$(BIN)/pytest --quiet --numprocesses 3 --dist worksteal -m 'not long' \
		tests/unit tests/simulation tests/explain tests/compatibility/test_stored.py \
		--ignore-glob 'tests/explain/test_dashboard*' --ignore tests/explain/test_teams_page.py \
		--ignore tests/explain/test_alerts.py --ignore tests/simulation/test_published.py

e2e: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 tests/e2e

.PHONY: browser

browser: $(VENV)/.dev
	$(BIN)/python -m dev.browser

.PHONY: sandbox soak trace-run

sandbox: $(VENV)/.dev
	$(BIN)/python -m dev.sandbox .cache/sandbox.env

SEED ?= 1
FAULTS ?= 210
BROKEN_rules := ruleless
BROKEN_events := noisy
BROKEN_BUILD = $(or $(BROKEN_$(BROKEN)),careless)

soak: $(VENV)/.dev
	$(BIN)/python -m dev.soak --seed $(SEED) --faults $(FAULTS) \
		$(if $(BROKEN),--command "$(abspath $(BIN))/python $(CURDIR)/tests/$(BROKEN_BUILD).py")

trace-run: $(VENV)/.dev
	$(BIN)/python -m dev.trace_run $(if $(TRACES),--traces $(TRACES))

.PHONY: differential engine-soak

CLUSTERS ?= 40
ENGINE_FAULTS ?= 10000

engine-soak: $(VENV)/.dev
	PROMISE_FAULTS=$(ENGINE_FAULTS) $(BIN)/pytest --capture no tests/simulation/test_fault_run.py
	PROMISE_SEEDS=200 $(BIN)/pytest tests/unit/engine/queue/test_properties.py

differential: $(VENV)/.dev
	CLUSTERS=$(CLUSTERS) $(BIN)/pytest --capture no tests/e2e/test_rules_differential.py

.PHONY: dra-differential dra-trace-run

SEEDS ?= 20

dra-differential: $(VENV)/.dev
	SEEDS=$(SEEDS) $(BIN)/pytest --capture no tests/dra/test_differential.py

dra-trace-run: $(VENV)/.dev
	$(BIN)/python -m dev.dra_trace_run $(if $(TRACES),--traces $(TRACES)) $(ARGS)

.PHONY: node-test node-run

node-test: $(VENV)/.dev
	ALL_RIGS=1 $(BIN)/pytest --numprocesses 2 tests/node

node-run: $(VENV)/.dev
	$(BIN)/python -m tests.node $(if $(TRACES),--traces $(TRACES)) $(ARGS)

.PHONY: autoscaler-test autoscaling

autoscaler-test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 3 tests/autoscalers $(ARGS)

autoscaling: $(VENV)/.dev
	$(BIN)/python -m loadtest.autoscaling $(if $(TRACES),--traces $(TRACES))

.PHONY: cluster-test

cluster-test: browser
	$(BIN)/python -m dev.pods $(BIN)/pytest tests/cluster $(ARGS)

.PHONY: chart-kinds chart-schema controller-test

chart-kinds: $(VENV)/.dev
	$(BIN)/python -m dev.chart.kinds

chart-schema: $(VENV)/.dev
	$(BIN)/python -m dev.chart.schema

# In a network of its own, since some controllers listen on every address. The first line fetches what it needs.
controller-test: $(VENV)/.dev
	$(BIN)/python -c 'from dev.binaries import binary; binary("etcd")'
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/workloads $(ARGS)'

.PHONY: packing packing-churn queueing fair-turns mig-placement

queueing: $(VENV)/.dev
	$(BIN)/python -m loadtest.queueing $(ARGS)

fair-turns: $(VENV)/.dev
	$(BIN)/python -m loadtest.fair_turns $(ARGS)

packing-churn: $(VENV)/.dev
	$(BIN)/python -m loadtest.churn_packing

mig-placement: $(VENV)/.dev
	$(BIN)/python -m loadtest.mig_placement

packing: $(VENV)/.runtime
	$(BIN)/python -m loadtest.packing $(if $(TRACES),--traces $(TRACES))

.PHONY: loadtest bench

loadtest: $(VENV)/.dev
	$(BIN)/python -m loadtest $(if $(URL),--url $(URL)) $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m loadtest.bench $(ARGS)

$(VENV)/.runtime: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements-dev.txt
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
