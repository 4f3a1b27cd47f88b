name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - name: Check files out with their own line endings
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Lint, types, tests, and a repair by the installed wheel
        if: runner.os != 'Windows'
        run: .ci/run
      - name: Install the wheel
        if: runner.os == 'Windows'
        run: python -m pip install ".[dev]"
      - name: Tests
        if: runner.os == 'Windows'
        run: python -m pytest -q -n auto
