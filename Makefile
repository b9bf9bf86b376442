PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: demo test lint schemas bench bench-night validation

demo: $(READY)
	$(BIN)/paco-stream demo

# OpenBLAS's idle threads spin, and would starve the other worker.
test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: $(READY)
	$(BIN)/python -m paco_stream.workflows.schemas schemas

bench: $(READY)
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed

bench-night: $(READY)
	$(BIN)/python -m benchmarks.raw
	$(BIN)/python -m benchmarks.dashboard
	$(BIN)/python -m benchmarks.queries
	$(BIN)/python -m benchmarks.soak

validation: $(READY)
	$(BIN)/python -m benchmarks.detection null recovery bright photometry sampling
	$(BIN)/python -m benchmarks.verdicts

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
