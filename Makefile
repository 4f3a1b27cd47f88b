PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
MYPY_CACHE ?= .mypy_cache

.PHONY: demo test test-windows lint types bytecode soak bench interop interop-transcripts test-browser bench-apps

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python -m corpora.demo

test: lint types bytecode
	$(BIN)/pytest -q -n auto

# Needs Wine, and micromamba for Windows' Python. TESTS is passed to pytest.
test-windows: $(READY)
	$(MAKE) types MYPY='--platform win32' MYPY_CACHE=.mypy_cache/windows
	$(BIN)/python -m tests.wine $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy needs to see the checkout under the name that it installs as.
types: $(READY)
	cache=$$PWD/$(MYPY_CACHE) config=$$PWD/pyproject.toml links=$$(mktemp -d) \
	&& trap 'rm -r "$$links"' EXIT && ln -s "$$PWD" "$$links/storemend" \
	&& MYPYPATH=$$links $(BIN)/mypy $(MYPY) --config-file "$$config" --cache-dir "$$cache" \
	$(foreach package,store sessionsqlite recovery cli,-p storemend.$(package))

# Under PYTHONDONTWRITEBYTECODE, each of the tests' thousands of processes would compile anew.
bytecode: $(READY)
	$(BIN)/python -m compileall -q store sessionsqlite recovery cli corpora

soak: bytecode
	$(BIN)/pytest -q -n auto -m soak

bench: $(READY)
	$(BIN)/python -m corpora.bench_salvage $(if $(SQLITE3),--sqlite3 '$(SQLITE3)')
	$(BIN)/python -m corpora.bench_backups
	$(BIN)/python -m corpora.bench_history
	$(BIN)/python -m corpora.bench_transcripts
	$(BIN)/python -m corpora.bench_import
	$(BIN)/python -m corpora.bench_recovery

interop: $(READY)
	$(BIN)/python -m corpora.interop

# Installs Codex, pi and Claude Code.
interop-transcripts: $(READY)
	$(BIN)/python -m corpora.interop_transcripts

# Needs chromium on the PATH.
test-browser: $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check playwright
	$(BIN)/python -m corpora.browse

# Installs five real apps. SQLITE3 names a shell with `.recover`, as for `bench`.
bench-apps: $(READY)
	$(BIN)/python -m corpora.bench_apps $(if $(SQLITE3),--sqlite3 '$(SQLITE3)')
