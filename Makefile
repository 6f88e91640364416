PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv/floors
FLOOR_TESTS := \
	tests/api/buildings/test_building_outputs.py::test_polygons_mask_confidence_and_picture_agree \
	tests/api/test_mapping.py \
	tests/core/test_neighbours.py \
	tests/model/test_released.py \
	tests/raster \
	tests/report/test_report.py::test_the_page_stands_alone_and_shows_the_run \
	tests/tiles/test_reading.py
# What holds Numba, PyTorch, oneDNN, MKL, OpenBLAS, NumPy and FAISS to AVX2.
AVX2 := \
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 \
	MKL_ENABLE_INSTRUCTIONS=AVX2 OPENBLAS_CORETYPE=Haswell NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" \
	FAISS_OPT_LEVEL=AVX2 FAISS_SIMD_LEVEL=AVX2
# Peers get their own TBB and their best BLAS kernels.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE LD_LIBRARY_PATH=$(CURDIR)/.venv/lib

.PHONY: demo test lint floors bench bench-avx2

demo: .venv/.demo
	$(BIN)/torchrs demo --overwrite

test: .venv/.test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests the lowest version of every dependency, in an environment of its own that takes several gigabytes.
floors:
	test -x $(FLOORS)/bin/pip || $(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python scripts/floors.py > $(FLOORS)/constraints.txt
	$(FLOORS)/bin/pip install --quiet -c $(FLOORS)/constraints.txt -e . pytest
	$(FLOORS)/bin/pytest -q $(FLOOR_TESTS)

# For example: make bench ARGS="svm local --record"
bench: .venv/.bench
	$(BENCH) $(BIN)/python scripts/benchmark.py $(ARGS)

bench-avx2: .venv/.bench
	$(BENCH) $(AVX2) $(BIN)/python scripts/benchmark.py avx2 $(ARGS)

# The stamp .venv/.NAME stands for the package installed with its extra NAME.
.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$*]"
	touch $@
