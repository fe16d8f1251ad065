PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: run test check

run: .venv/run.done
	$(BIN)/flesim run

test: .venv/test.done
	$(BIN)/pytest --numprocesses 2 --dist worksteal

check: .venv/test.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/run.done: .python-version pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(PIP) --editable .
	touch $@

.venv/test.done: .venv/run.done
	$(PIP) --editable '.[train,export,dev]'
	touch $@
