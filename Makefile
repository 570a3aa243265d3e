PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install lab test lint benchmark notebooks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[lab,dev]'
	@$(BIN)/python -m pip install --quiet --editable '.[cuda]' || true
	@$(BIN)/python -c 'from workbench.backends.cuda.toolkit import is_installed; is_installed() or print("numba-cuda could not be installed here, so there is no PTX, simulator or GPU. All else works, on the CPU.")'
	@touch $@

lab: install
	$(BIN)/workbench lab $(ARGS)

test: install
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=loadfile $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python tests/benchmarks/bench_cpu.py $(ARGS)

# Runs the notebooks and stores their outputs. ARGS may name some.
notebooks: install
	PYTHONPATH=tests $(BIN)/python -m support.notebooks $(ARGS)
