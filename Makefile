PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.demo
	$(BIN)/torchrs demo --overwrite

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Peers get their own TBB and their best BLAS kernels. For example: make bench ARGS="svm local --record"
bench: .venv/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE LD_LIBRARY_PATH=$(CURDIR)/.venv/lib $(BIN)/python scripts/benchmark.py $(ARGS)

# The stamp .venv/.NAME stands for the package installed with its extra NAME.
.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$*]"
	touch $@
