BIN := .venv/bin

.PHONY: demo test sweep quality reference

demo: .venv/installed
	$(BIN)/pinet demo --output runs/demo --overwrite

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Every timm family and architecture, twenty kills at random moments, and the planted shortcut.
sweep: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m sweep

quality: .venv/installed node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	node_modules/.bin/biome ci --error-on-warnings

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

# package.json pins the one tool exactly, so there is no lock file.
node_modules/installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

.venv/installed: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	touch $@
