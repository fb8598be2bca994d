PYTHON ?= python3
REGISTRY ?= localhost
IMAGES ?= operator cpu cuda
ACCELERATOR ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo nvidia || echo cpu)

BIN := .venv/bin
LOCKS := requirements-dev.lock trainer_image/cpu.lock
CLUSTER := e2e/cluster/cluster.sh
QUICK := not (long or models or scenario)

CLUSTER_SCENARIOS := $(sort $(patsubst e2e/scenarios/test_%.py,%,$(wildcard e2e/scenarios/test_*.py)))
SCENARIOS := $(CLUSTER_SCENARIOS) gaudi walkthrough
BENCHMARKS := $(sort $(basename $(notdir $(wildcard benchmarks/[a-z]*.py))))
# Stops make unless NAME is one of the given names.
check_name = $(if $(filter $(NAME),$(1)),,$(error NAME is "$(NAME)". Set it to one of: $(1)))

.PHONY: help demo serve-check test lint unit e2e long models scenario bench gpu-check generate lock images push
.PHONY: cluster-images servers bench-data bench-stores architectures gaudi-check

help:
	@awk -F ':.*## ' '/^[a-z0-9 -]+:.*## / {printf "  %-13s%s\n", $$1, $$2}' $(MAKEFILE_LIST)
	@printf '\nScenarios:  %s\nBenchmarks: %s\n' '$(SCENARIOS)' '$(BENCHMARKS)'

demo: .venv/installed ## Tune examples/quickstart.yaml on a throwaway cluster
	@e2e/demo/demo.sh

serve-check: .venv/installed ## Ask the demo's model, or the one in MODEL, under transformers, llama.cpp and Ollama
	@$(BIN)/python -m e2e.demo.serve_check $(MODEL)

# Two lanes, since each leaves a core idle: the images and then e2e; the packages, lint and then unit.
test: ## What a pull request must pass: lint, unit and e2e, each a target too
	@$(MAKE) --no-print-directory --jobs=2 lint unit e2e

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

unit: servers
	$(BIN)/pytest -q -m "$(QUICK)" tests

e2e: cluster-images .venv/installed
	$(CLUSTER) with $(BIN)/pytest -q -m "$(QUICK)" e2e

long: servers ## The tests marked long, first without a cluster and then on one
	$(BIN)/pytest -q -m long tests
	CLUSTER_RELEASE=49c03b8 $(CLUSTER) with $(BIN)/pytest -q -m long e2e

models: .venv/installed ## Train a tiny copy of each family of models, and write their table in the manual
	$(BIN)/pytest -q -m models tests
	$(BIN)/python -m scripts.model_table

# The native cluster has no route out, so a scenario's real model is downloaded first.
scenario: servers ## Run the scenario NAME, on a cluster if it needs one
	$(call check_name,$(SCENARIOS))
	$(if $(filter $(NAME),gate gsm8k nightly chaos),$(BIN)/python e2e/demo/download_model.py)
	$(if $(filter $(NAME),$(CLUSTER_SCENARIOS)),$(CLUSTER) with $(BIN)/pytest e2e,$(BIN)/pytest tests) -q -s -m "scenario(name='$(NAME)')"

bench: .venv/installed ## Run the benchmark NAME with ARGS; with no NAME, speed and then memory
ifeq ($(NAME),)
	@$(MAKE) --no-print-directory bench NAME=speed
	@$(MAKE) --no-print-directory bench NAME=memory
else ifneq ($(filter $(NAME),speed memory),)
	@[ $(ACCELERATOR) = cpu ] || $(BIN)/pip install -qq --disable-pip-version-check -r trainer_image/cuda.lock -r trainer_image/kernels.lock
	$(BIN)/python -m benchmarks.$(NAME) $(ACCELERATOR) $(ARGS)
else
	$(call check_name,$(BENCHMARKS))
	$(if $(filter cluster,$(NAME)),$(BIN)/python e2e/demo/download_model.py)
	$(if $(filter operator,$(NAME)),CLUSTER_IMAGES=) $(if $(filter cluster operator,$(NAME)),$(CLUSTER) with) $(BIN)/python -m benchmarks.$(NAME) $(ARGS)
endif

# A machine with a GPU may have no network, and then its own Python must have the packages.
gpu-check: ## Run every path of the trainer on one GPU; ARGS=--stand-in needs none
	PYTHONPATH=crds:operator:trainer_image:$$PYTHONPATH $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

generate: .venv/installed ## Write the CRD, the schemas and the reference of fields from the API's models
	$(BIN)/python -m scripts.generate
	$(BIN)/python -m scripts.config_fields

lock: .venv/installed ## Write the lock files from pyproject.toml
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/lock.sh

images: ## Build IMAGES for REGISTRY
	scripts/build-images.sh build $(REGISTRY) $(IMAGES)

push: ## Build them and push them
	scripts/build-images.sh push $(REGISTRY) $(IMAGES)

# Short forms for what users run to check their own data, storage, model or Gaudi image.
bench-data bench-stores architectures:
	@$(MAKE) --no-print-directory bench NAME=$(@:bench-%=%)

gaudi-check:
	@$(MAKE) --no-print-directory scenario NAME=gaudi

cluster-images:
	$(CLUSTER) build

servers: .venv/installed
	@scripts/install-servers.sh >/dev/null

# The constraint pins what torch brings along where pip finds only its CUDA build.
.venv/installed: $(LOCKS) pyproject.toml
	@echo "==> Installing the Python packages into .venv (minutes the first time)"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON.")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -qq --disable-pip-version-check --timeout 180 $(LOCKS:%=-r %) -c trainer_image/cuda.lock
	@trainer_image/fit-torchvision.sh $(BIN)/python
	@$(BIN)/pip install -qq --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
