PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the published figures were measured with. Anything from 2.11 on is supported.
TORCH ?= torch==2.13.0
OUT ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)
BUNDLE ?= dist/gpu-check
# The install compiles nothing, so without a bytecode cache each child process would take twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint gpu-bundle gpu-check

demo: $(VENV)/.installed
	mkdir -p $(OUT)
	$(BIN)/python examples/bookings.py > $(OUT)/bookings.jsonl
	$(BIN)/stepwell train --model HuggingFaceTB/SmolLM2-135M-Instruct --data $(OUT)/bookings.jsonl \
		--holdout 100 --steps 10 --max-new-tokens 64 --out $(OUT)/run

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --durations=20 $(ARGS)

gpu-bundle: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/engine/gpu_bundle.py --out $(BUNDLE) $(ARGS)

ifeq ($(wildcard $(BUNDLE)/*.whl),)
gpu-check: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/engine/gpu_check.py $(ARGS)
else
# The machine's own Python has torch. The bundle is unpacked beside it, and changes nothing in it.
gpu-check:
	rm -rf build/gpu-check
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-compile --target build/gpu-check $(BUNDLE)/*.whl
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/build/gpu-check" $(PYTHON) benchmarks/engine/gpu_check.py $(ARGS)
endif

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Stepwell needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile "$(TORCH)"
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@
