PYTHON ?= python3
BIN := .venv/bin
# Stamps of what is installed: what the lab needs, and on top of that what the tests and linters, or the site, need.
LAB := .venv/installed
DEV := .venv/installed-dev
DOCS := .venv/installed-docs
# The versions of the extras halide, tvm and torch that the tests compare with.
PEERS := 'halide>=19' 'apache-tvm>=0.27,<0.28' 'torch==2.13.0'
# The checks of the JavaScript, which alone need node.
NODE := widgets/node_modules/.package-lock.json
NODE_BIN := widgets/node_modules/.bin

.PHONY: install lab docs check test test-js test-nvfuser lint lint-js benchmark notebooks pictures

install: $(DEV)

$(LAB): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[lab]'
	@$(BIN)/python -m pip install --quiet --editable '.[cuda]' || true
	@$(BIN)/python -c 'from workbench.backends.cuda.toolkit import is_installed; is_installed() or print("numba-cuda could not be installed here, so there is no PTX, simulator or GPU. All else works, on the CPU.")'
	@touch $@

$(DEV): $(LAB)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@for peer in $(PEERS); do $(BIN)/python -m pip install --quiet --only-binary=:all: "$$peer" \
	|| echo "$$peer has no build for this machine, so the tests that need it are skipped."; done
	@touch $@

$(DOCS): $(LAB)
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	@touch $@

$(NODE): widgets/package-lock.json
	npm ci --prefix widgets --silent

lab: $(LAB)
	$(BIN)/workbench lab $(ARGS)

# Builds the manual as a searchable site, which needs no server and no network.
docs: $(DOCS)
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --write-all --conf-dir docs . build/site $(ARGS)
	@echo "Open file://$(CURDIR)/build/site/docs/index.html"

test: install test-js
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=worksteal $(ARGS)

# Asks the real nvFuser: each release that `workbench nvfuser install` has made, or the interpreters in NVFUSER.
test-nvfuser: install
	$(BIN)/python -m pytest --quiet -m nvfuser --nvfuser='$(NVFUSER)' tests/compilers $(ARGS)

test-js:
	@if command -v node >/dev/null; then node --test --test-reporter=dot tests/widgets/static/*.test.mjs; \
	else echo "There is no node here, so the JavaScript's unit tests are skipped."; fi

# The fast tier: all of lint, the doctests, and the unit tests of the core. It takes under a minute.
UNIT := $(addprefix tests/,arith ir analysis api inspector lower/passes test_doctests.py test_imports.py)
check: lint
	$(BIN)/python -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=worksteal $(UNIT)

lint: install lint-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js: install $(NODE)
	$(NODE_BIN)/biome check --error-on-warnings
	@mkdir -p widgets/build
	PYTHONPATH=tests $(BIN)/python -m support.protocol > widgets/build/protocol.d.ts
	$(NODE_BIN)/tsc --project widgets

benchmark: install
	$(BIN)/python tests/benchmarks/bench_cpu.py $(ARGS)

# Runs the notebooks and stores their outputs. ARGS may name some.
notebooks: install
	PYTHONPATH=tests $(BIN)/python -m support.notebooks $(ARGS)

# Runs the manual's examples and stores the pictures that they draw. ARGS may name some pages.
pictures: install
	PYTHONPATH=tests $(BIN)/python -m support.examples $(ARGS)
