PYTHON ?= python3
PYTHONS ?= 3.11 3.13
BIN := .venv/bin

.PHONY: demo test test-slow lint ship bench

demo: .venv/base.stamp
	$(BIN)/python examples/colour_transfer.py out/colour_transfer.jpg

test: .venv/test.stamp
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadscope -m "not slow"

test-slow: .venv/test.stamp
	$(BIN)/pytest -q -m slow

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ship: .venv/test.stamp
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/ship $(PYTHONS)

# A forced OpenBLAS core type would slow the peers.
bench: .venv/bench.stamp
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

.venv/base.stamp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e .
	touch $@

.venv/%.stamp: .venv/base.stamp
	$(BIN)/pip install -q --group $*
	touch $@
