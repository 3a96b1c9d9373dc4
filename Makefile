PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
READY_FOR_DEVELOPMENT := .venv/.installed-dev

.PHONY: run test pytest lint format reference setup

# The main job. For real data: make run ARGS="--data /path/to/scannet"
run: $(READY)
	$(BIN)/fusion-engine run pipelines/scannet_kphd.yaml $(ARGS)

# Every check. For coverage: make test ARGS=--cov
test: lint pytest

pytest: $(READY_FOR_DEVELOPMENT)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(READY_FOR_DEVELOPMENT)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY_FOR_DEVELOPMENT)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: $(READY)
	$(BIN)/python docs/write_reference.py

setup: $(READY_FOR_DEVELOPMENT)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(READY): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(READY_FOR_DEVELOPMENT): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_ARGS) -e ".[dev]"
	touch $@ $(READY)
