PYTHON ?= python3
VENV ?= .venv
DATA ?= demo
BENCH ?= stages waits
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# The pins must resolve to wheels on each of these. The README names them.
PYTHONS := 3.11.0 3.12 3.13 3.14
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc
OLDEST ?= 3.11
NEWEST ?= $(lastword $(PYTHONS))

.PHONY: book lab test lint test-book test-stl10 test-pins test-versions test-readers
.PHONY: notebooks bench record check-record pins

book: $(READY)
	$(BIN)/fvrepro reproduce

# The environment is recreated if its install did not finish, or if another Python created it.
IDENTITY := -c 'import sys; print(sys.base_prefix, sys.version)' 2>/dev/null
EXPECTED_IDENTITY := $(shell $(PYTHON) $(IDENTITY) || echo none)
ifneq ($(EXPECTED_IDENTITY),$(shell test -f $(READY) && $(BIN)/python $(IDENTITY)))
.PHONY: $(READY)
CREATE := $(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)
endif
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info < (3, 15) else "The pins are for Python 3.11 to 3.14. Name one, as in: make PYTHON=python3.14")'
	@rm -f $@
	$(CREATE)
	$(INSTALL) ".[dev]"
	@touch $@

$(READY)-lab: $(READY)
	$(INSTALL) ".[lab]"
	@touch $@

# JUPYTER_PATH puts this environment's kernel before any other that is called python3.
lab: $(READY)-lab
	env -u MPLBACKEND JUPYTER_PATH="$(abspath $(VENV))/share/jupyter" \
		$(BIN)/jupyter-lab notebooks $(LAB_OPTIONS)

# nbval runs a copy of the notebooks, so that it neither reads nor clears a reader's cache.
# The timeout stops idle BLAS threads from spinning on the other processes' cores.
test: $(READY)
	rm -rf _build/nbval && mkdir -p _build/nbval && cp notebooks/*.ipynb _build/nbval
	env -u MPLBACKEND OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -q --nbval --nbval-current-env tests _build/nbval \
		--numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

test-book: book
	FVREPRO_BOOK=_build/html $(BIN)/pytest -q -m book tests/publish/test_book.py

test-stl10: $(READY)
	FVREPRO_STL10="$(DATA)" $(BIN)/pytest -q -m stl10 tests

notebooks: $(READY)
	$(BIN)/python -c "from fvrepro.publish.execution import *; execute_notebooks(SOURCE_DIRECTORY / 'notebooks', {}, NOTEBOOKS, 2)"

# Measurements let BLAS choose its best kernel, for the peers as for us.
MEASURE := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

bench: $(READY)
	$(if $(filter pretrained domains,$(BENCH)),$(INSTALL) . --requirement tests/benchmarks/pretrained.txt)
	for name in $(BENCH); do $(MEASURE) $(BIN)/python -m tests.benchmarks.$$name \
		--data "$(DATA)" $(BENCH_OPTIONS) $(if $(RECORD),--record) || exit; done

record: $(READY)
	$(MEASURE) $(BIN)/fvrepro record --data "$(DATA)" $(EXPERIMENTS)

check-record: $(READY)
	$(BIN)/python -m tests.record.check --data "$(DATA)" $(if $(BASE),--base "$(BASE)")

COMPILE := $(BIN)/uv pip compile --quiet pyproject.toml --all-extras --no-header --no-annotate
UNIVERSAL := $(COMPILE) --universal --python-version $(firstword $(PYTHONS))

# Keeps every pin that still fits; UPGRADE=1 takes the newest versions.
pins: | $(BIN)/uv
	$(UNIVERSAL) $(if $(UPGRADE),--upgrade) --output-file constraints.txt

$(BIN)/uv:
	$(MAKE) $(READY)

test-pins: $(READY)
	@mkdir -p _build && cp constraints.txt _build/pins.txt
	$(UNIVERSAL) --output-file _build/pins.txt
	diff constraints.txt _build/pins.txt
	@for python in $(PYTHONS); do for platform in $(PLATFORMS); do \
		echo "Resolving the pins for Python $$python on $$platform"; \
		$(COMPILE) --constraints constraints.txt --only-binary :all: \
			--python-version $$python --python-platform $$platform >/dev/null || exit; \
	done; done

# Tests the image readers on the newest versions that pyproject.toml allows, ignoring the pins.
test-readers: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python _build/readers
	$(BIN)/uv pip install --quiet --python _build/readers --upgrade --editable ".[test]"
	_build/readers/bin/python -m pytest -q tests/images

# Builds the book with warnings as errors. The arguments: a name, a Python, uv's resolution.
define book-with
	$(BIN)/uv venv --quiet --clear --python $(2) _build/$(1)/venv
	$(BIN)/uv pip install --quiet --python _build/$(1)/venv --resolution $(3) -r pyproject.toml --editable .
	_build/$(1)/venv/bin/python $(foreach kind,User Future Runtime,-W error::$(kind)Warning) \
		-m fvrepro reproduce --out _build/$(1)
endef

test-versions: $(READY)
	$(call book-with,oldest,$(OLDEST),lowest-direct)
	$(call book-with,newest,$(NEWEST),highest)
