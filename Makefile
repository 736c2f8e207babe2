PYTHON ?= python3
MARKS ?= not slow
NEWEST ?= 3.15
VENVS ?= .venv/versions
BIN := .venv/bin
EXTRAS := aws,dask,index,neural

.PHONY: bench chaos chromium demo docs lint lock manifests stack stand-ins test versions

demo: .venv/installed
	$(BIN)/headrace demo --exit

chromium:
	sh tests/console/install-chromium.sh

test: .venv/installed chromium
	$(BIN)/pytest -q -n 2 --dist worksteal -m "$(MARKS)"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python tests/cli/test_settings_page.py
	$(BIN)/python infra/grafana/build.py

chaos: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m chaos $(OPTIONS)
	PYTHONPATH=tests $(BIN)/python -m chaos --profile network $(OPTIONS)
	PYTHONPATH=tests $(BIN)/python -m chaos.strain

# These take ENGINE=podman, and BUILD_OPTIONS for its `build`. See docs/operate/deployment.md.
stack manifests: .venv/installed
	$(BIN)/pytest --exitfirst --verbose --capture no --tb short --timeout 1800 tests/deploy/check_$@.py

stand-ins: .venv/installed
	PYTHONPATH=tests $(BIN)/python -m deploy.stand_ins

bench: .venv/installed
	set -f; $(BIN)/python -m bench speed $(ROWS) $(if $(LOG),--log "$(LOG)") $(OPTIONS)

# The image's packages. Those that still fit stay as they are, unless OPTIONS=--upgrade.
lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra $(EXTRAS) --excludes infra/image/excludes.txt \
		--python-version 3.11 --python-platform linux --only-binary :all: --generate-hashes \
		--no-annotate --custom-compile-command "make lock" -o infra/image/constraints.txt $(OPTIONS)

# The floors with every extra, then the newest of all with none.
versions: versions-lowest versions-newest
versions-lowest: INTERPRETER = 3.11
versions-lowest: PACKAGES = --resolution lowest-direct --extra $(EXTRAS)
versions-newest: INTERPRETER = $(NEWEST)
versions-%: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) $(VENVS)/$*
	$(BIN)/uv pip install --quiet --python $(VENVS)/$* --requirements pyproject.toml $(PACKAGES)
	$(BIN)/uv pip install --quiet --python $(VENVS)/$* --no-deps --refresh-package headrace .
	NUMBA_CACHE_DIR=$(abspath $(VENVS))/$*-kernels $(VENVS)/$*/bin/python tests/deploy/loop.py $(OPTIONS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@
