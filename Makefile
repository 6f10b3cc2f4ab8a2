# Needs Python 3.11+ and nothing else. ARGS goes to the command: make test ARGS="-k window".
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FLOORS := .cache/floors
# CI must fail without npm, and never skip.
NPM := $(if $(CI),npm,$(shell command -v npm))
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
LANE := $(wildcard consumer/tickstats/_compiled/*.pyx consumer/tickstats/_compiled/*.pxi)
FALLBACK_TESTS := tests/kafka/test_log.py tests/engine/test_rounding.py tests/engine/test_sliding.py \
	tests/kafka/test_serving.py::test_answers_are_exact_live_after_a_kill_and_on_a_second_copy \
	tests/kafka/test_topic_faults.py::test_aborted_ticks_never_count_and_an_open_transaction_is_lag \
	$(foreach seed,0 1 2 3,'tests/service/test_simulation.py::test_every_complete_answer_equals_the_oracle[$(seed)]')

.PHONY: help demo compile fuzz fallback test lint floors format bench soak constraints clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.runtime ## Serve a simulated market on port 8000
	@exec $(BIN)/tickstats demo $(ARGS)

compile: $(VENV)/.dev ## Build the compiled lane in place, and show what the compiler says
	$(BIN)/python hatch_build.py

fuzz: $(VENV)/.dev ## Fuzz the scanner under AddressSanitizer (ARGS=--help)
	$(BIN)/python -m tests.compiled.fuzz $(ARGS)

# Two processes, as Kafka's tests mostly wait. In the files' order, the long ones start early.
test: lint ## Run the linters and pytest
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev $(if $(NPM),node_modules/.package-lock.json) ## Run ruff, cython-lint, mypy, import-linter and ESLint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint $(LANE)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(if $(NPM),node_modules/.bin/eslint,@echo "Skipped ESLint, which needs npm.")

fallback: $(VENV)/.dev ## Run a short set of tests on the Python lane
	TICKSTATS_COMPILED=0 $(BIN)/pytest $(FALLBACK_TESTS) $(ARGS)

floors: $(VENV)/.dev ## Run the product on the lowest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --editable .
	$(BIN)/uv pip freeze --quiet --python $(FLOORS) --exclude-editable > $(FLOORS)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(FLOORS) -c $(FLOORS)/lowest.txt --editable '.[dev]'
	$(FLOORS)/bin/pytest tests/compatibility tests/cli tests/api/test_access.py \
		tests/api/test_connections.py tests/files/test_summarize.py $(ARGS)

format: $(VENV)/.dev ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.bench ## Measure the service beside its rivals (ARGS=--help)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev ## Watch memory for ten minutes of ever-changing instruments
	$(BIN)/python -m benchmarks soak $(ARGS)

constraints: $(VENV)/.dev ## Pin new dependencies (ARGS=--upgrade moves every pin)
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make constraints" -o constraints.txt $(ARGS)

clean: ## Remove the environment, downloaded jars and caches
	rm -rf $(VENV) .cache .hypothesis .mypy_cache .pytest_cache .ruff_cache dist node_modules
	rm -f consumer/tickstats/_compiled/*.so

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --silent

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "tickstats needs Python 3.11 or later: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt hatch_build.py $(LANE) | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt hatch_build.py $(LANE) | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@ $(VENV)/.runtime
