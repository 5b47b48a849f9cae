PYTHON ?= python3
PROMTOOL ?= promtool
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH)

# llama.cpp's server, and the model that the tests and benchmarks run on it.
export TIDEGATE_LLAMA_SERVER ?= llama-server
export TIDEGATE_REAL_MODEL ?= $(CURDIR)/.build/model/smollm2.gguf

.PHONY: setup demo test test-alerts test-browser test-docs test-install test-platforms test-real-model bench-scaling bench-scaling-check fuzz audit chaos chaos-short bench bench-load bench-commands lint format artifacts lock

setup: .venv/ready

demo: setup
	tidegate demo

test: setup
	ape compile --force
	ape test --numprocesses=3 --dist=loadfile

test-alerts:
	$(PROMTOOL) check rules examples/operations/alerts.yaml
	$(PROMTOOL) test rules tests/operations/alerts.yaml

test-browser: setup
	pytest -p no:ape_test -m browser tests/e2e

test-docs: setup
	pytest -p no:ape_test -m docs tests/docs

test-install: setup
	pytest -p no:ape_test -m install tests/e2e

# SPECS holds files that others publish; docs/platforms/testing.md says where to get them.
test-platforms: setup
	@test -d "$(SPECS)" || { echo "Usage: make test-platforms SPECS=folder (see docs/platforms/testing.md)" >&2; exit 2; }
	python toolchain/platforms.py
	TIDEGATE_SPECS="$(SPECS)" pytest -p no:ape_test -m "" tests/offchain/drivers tests/platforms tests/e2e/test_mixed_fleet.py

test-real-model: setup $(TIDEGATE_REAL_MODEL)
	pytest -p no:ape_test -m real_model tests/e2e

$(TIDEGATE_REAL_MODEL): | setup
	uv run --quiet --script toolchain/real_model.py $(@D)

# TRACES is the folder with the ServeGen archives; docs/backtest.md says how to make them.
bench-scaling: setup
	python benchmarks/scaling.py "$(or $(TRACES),$(error set TRACES to the folder that holds the traces))"

bench-scaling-check: setup
	python -m benchmarks.scaling_check

fuzz: setup
	python -m tests.properties.fuzz

audit: setup
	python -m audit.analysis
	python -m audit.mutation

chaos: setup
	python -m benchmarks.chaos

chaos-short: setup
	python -m benchmarks.chaos --short

bench: setup $(TIDEGATE_REAL_MODEL)
	python -m benchmarks.serving

bench-load: setup
	python -m benchmarks.fleet_load

bench-commands: setup
	python -m benchmarks.commands

lint: setup
	ruff check
	ruff format --check
	mypy
	forge fmt --check
	forge lint --deny notes

format: setup
	ruff check --fix
	ruff format
	forge fmt

# Copies the compiled contracts into the Python package.
artifacts: setup
	ape run artifacts

lock: setup
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements.lock

.venv/ready: pyproject.toml requirements.lock package-lock.json toolchain/link.py
	test -x .venv/bin/uv || { $(PYTHON) -m venv .venv && .venv/bin/pip install --quiet uv; }
	.venv/bin/uv pip install --quiet --compile-bytecode --requirements requirements.lock --editable .
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	.venv/bin/python toolchain/link.py
	touch $@
