PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# uv then trusts the certificates that the system does, as pip's users expect behind a proxy.
export UV_NATIVE_TLS ?= 1

.PHONY: demo demo-cpu test test-envs lint install pins reference

demo: install  ## A sweep on the simulated engine; downloads no model.
	$(BIN)/snakemake --profile local --config experiments=config/experiments/demo.yaml

demo-cpu: install  ## A sweep of SmolLM2-135M on a real engine, on the CPU.
	$(BIN)/snakemake --profile local --config experiments=config/experiments/smollm-cpu.yaml

test: install  ## The everyday tests, and the groups that INFERSWEEP_TEST names.
	$(BIN)/python -m pytest -n 2 --dist worksteal -q $(TESTS)

test-envs: install  ## Builds the real engines and clients that ENVS names, into .envs/.
	set -e; for name in $(ENVS); do sh tests/envs/$$name.sh "$$PWD/.envs/$$name"; done

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/lint-imports

install: .venv/installed-$(EXTRAS)

.venv/installed-$(EXTRAS): pyproject.toml envs/infersweep.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint envs/infersweep.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--constraint envs/infersweep.txt --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q workflow
	touch $@

pins: install  ## Pins our own environment to the newest releases that fit.
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --upgrade --no-header \
		--no-annotate --extra dev --extra ray pyproject.toml --output-file envs/infersweep.txt

reference: install  ## Writes the config reference and the JSON Schema again.
	$(BIN)/infersweep schema > docs/experiment.schema.json
	$(BIN)/infersweep schema --markdown > docs/reference.md
