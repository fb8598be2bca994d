PYTHON ?= python3
REGISTRY ?= localhost
IMAGES ?= operator cpu cuda
ACCELERATOR ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo nvidia || echo cpu)

BIN := .venv/bin
LOCKS := requirements-dev.lock trainer_image/cpu.lock
CLUSTER := e2e/cluster/cluster.sh
WITH_SMOL := FINETUNE_TEST_MODEL=$$($(BIN)/python e2e/demo/download_model.py) && export FINETUNE_TEST_MODEL &&

.PHONY: demo serve-check test cluster-images lint unit e2e long admin chaos gsm8k preferences recipes gaudi-check
.PHONY: gate walkthrough gpu-check bench-evaluation bench-forecast
.PHONY: models vision architectures bench bench-operator bench-data bench-stores bench-layouts generate lock images push

demo: .venv/installed
	@e2e/demo/demo.sh

# Of the demo's model, or of the one in MODEL.
serve-check: .venv/installed
	@$(BIN)/python -m e2e.demo.serve_check $(MODEL)

# Two lanes, since each leaves a core idle: the images and then e2e; the packages, lint and then unit.
test:
	@$(MAKE) --no-print-directory --jobs=2 lint unit e2e

cluster-images:
	$(CLUSTER) build

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

unit: .venv/installed
	@scripts/install-servers.sh >/dev/null
	$(BIN)/pytest -q -m "not long and not models" tests

e2e: cluster-images .venv/installed
	$(CLUSTER) with $(BIN)/pytest -q -m "not long" e2e

long: .venv/installed
	$(BIN)/pytest -q -m long tests
	$(CLUSTER) with $(BIN)/pytest -q -m long e2e

models: .venv/installed
	$(BIN)/pytest -q $(addprefix tests/trainer/test_,families.py model_parts.py image_training.py quantized.py odd_architectures.py transforms.py)
	$(BIN)/python -m scripts.model_table

gate: .venv/installed
	$(WITH_SMOL) $(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_gate.py

walkthrough: .venv/installed
	$(WITH_SMOL) $(BIN)/pytest -q -s tests/cli/test_walkthrough.py

vision: .venv/installed
	$(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_vision.py

architectures: .venv/installed
	$(BIN)/python -m benchmarks.architectures

admin: .venv/installed
	@scripts/install-servers.sh >/dev/null
	$(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_admin.py

chaos: .venv/installed
	$(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_chaos.py

gsm8k: .venv/installed
	$(WITH_SMOL) $(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_gsm8k.py

preferences: .venv/installed
	$(BIN)/pytest -q tests/trainer/methods/test_long_runs.py
	$(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_preferences.py

recipes: .venv/installed
	@scripts/install-servers.sh >/dev/null
	$(CLUSTER) with $(BIN)/pytest -q -s e2e/scenarios/test_recipes.py

bench: .venv/installed
	@[ $(ACCELERATOR) = cpu ] || $(BIN)/pip install -qq --disable-pip-version-check -r trainer_image/cuda.lock -r trainer_image/kernels.lock
	$(BIN)/python -m benchmarks.speed $(ACCELERATOR)
	$(BIN)/python -m benchmarks.memory $(ACCELERATOR)

# A machine with a GPU may have no network, and then its own Python must have the packages.
gpu-check:
	PYTHONPATH=crds:operator:trainer_image:$$PYTHONPATH $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

bench-forecast: .venv/installed
	$(BIN)/python -m benchmarks.forecast

bench-operator: .venv/installed
	CLUSTER_IMAGES= $(CLUSTER) with $(BIN)/python -m benchmarks.operator

gaudi-check: .venv/installed
	PATH="$(abspath $(BIN)):$$PATH" scripts/install-gaudi-python.sh

bench-data: .venv/installed
	$(BIN)/python benchmarks/data.py

bench-stores: .venv/installed
	$(BIN)/python -m benchmarks.stores

bench-evaluation: .venv/installed
	$(BIN)/python -m benchmarks.evaluation

bench-layouts: .venv/installed
	$(BIN)/python -m benchmarks.layouts

generate: .venv/installed
	$(BIN)/python -m scripts.generate
	$(BIN)/python -m scripts.config_fields

lock: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/lock.sh

images:
	scripts/build-images.sh build $(REGISTRY) $(IMAGES)

push:
	scripts/build-images.sh push $(REGISTRY) $(IMAGES)

# The constraint pins what torch brings along where pip finds only its CUDA build.
.venv/installed: $(LOCKS) pyproject.toml
	@echo "==> Installing the Python packages into .venv (minutes the first time)"
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: set PYTHON.")'
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -qq --disable-pip-version-check --timeout 180 $(LOCKS:%=-r %) -c trainer_image/cuda.lock
	@trainer_image/fit-torchvision.sh $(BIN)/python
	@$(BIN)/pip install -qq --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
