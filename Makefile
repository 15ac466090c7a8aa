BIN := .venv/bin

.PHONY: demo test sweep quality reference

demo: .venv/installed
	$(BIN)/pinet demo --output runs/demo --overwrite

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Every timm family and architecture, twenty kills at random moments, and the planted shortcut.
sweep: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m sweep

quality: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

.venv/installed: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
