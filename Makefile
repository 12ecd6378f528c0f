PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock

# Without cached bytecode, every subprocess in the tests would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-installation lint lint-web bench lock

demo: .venv/.demo
	$(BIN)/wireloop run examples/doorkey.json --nodes examples/doorkey_nodes.py --input seed=0

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --quiet

test-installation: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --quiet tests/installation.py

lint-web:
	cd web && npm ci --silent && npm run check

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	$(BIN)/python -m benchmarks --publish

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml \
		--all-extras --group test --group lint --group peers --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.demo: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[gym]'
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable . --requirements pyproject.toml --all-extras --group test --group lint
	touch $@

.venv/.peers: .venv/.dev
	$(INSTALL) --group peers
	touch $@
