PYTHON ?= python3
MARKS ?= not slow
BIN := .venv/bin

.PHONY: bench chaos demo test lint docs

demo: .venv/installed
	$(BIN)/headrace demo --exit

test: .venv/installed
	sh tests/console/install-chromium.sh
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
	PYTHONPATH=tests $(BIN)/python -m chaos.strain

bench: .venv/installed
	set -f; $(BIN)/python -m bench speed $(ROWS) $(if $(LOG),--log "$(LOG)") $(OPTIONS)

.venv/installed: pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@
