PYTHON ?= python3
MARKS ?= slow or not slow
BIN = .venv/bin
PIP = $(BIN)/python -m pip install --quiet
# The tests start hundreds of interpreters, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo backprop gallery stubs test test-slow test-gpu test-windows test-arm lint bench bench-gpu accuracy

demo: .venv/demo.installed
	$(BIN)/python -m nonlin compare digits --report build/demo/digits.html
	$(BIN)/python -m nonlin plot mish swish --xlim -5 1 --output build/demo/mish-swish.png
	$(BIN)/python -c "from examples.backprop import compare_mish_speed; compare_mish_speed()"

backprop: .venv/demo.installed
	$(BIN)/python examples/backprop.py

gallery: .venv/demo.installed
	$(BIN)/python -m tools.gallery

stubs: .venv/test.installed
	$(BIN)/python -m tools.stubs

test: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto --dist loadgroup

test-slow: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto --dist loadgroup -m slow

# Under Wine and QEMU. The script's first lines say what they need.
test-windows test-arm: | $(BIN)/python
	$(BIN)/python -m tools.other_platforms $(@:test-%=%) $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# OpenVINO goes in without its dependencies, one of which is a telemetry package.
bench: .venv/bench.installed
	$(PIP) --no-deps openvino
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.speed

# These two run from the source tree in $(PYTHON)'s own environment, since .venv may hold PyTorch's CPU build.
test-gpu:
	$(PYTHON) -c "import torch, triton; assert torch.cuda.is_available(), 'PyTorch sees no CUDA device'"
	PYTHONPATH=src NONLIN_TEST_DEVICE=cuda $(PYTHON) -m pytest -q -k triton -m "$(MARKS)" $(ARGS) \
		tests/triton_kernels tests/conformance

bench-gpu:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu $(ARGS)

accuracy: .venv/bench.installed
	$(BIN)/python -m benchmarks.accuracy

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each target installs only its own dependency group.
.venv/%.installed: pyproject.toml | $(BIN)/python
	$(PIP) "pip>=25.1"
	$(PIP) --editable . --group $*
	touch $@
