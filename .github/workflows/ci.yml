name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      # With it, .ci/run installs the programs that some tests need.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install setsid, with which tests detach a process
        if: runner.os == 'macOS'
        run: |
          brew install util-linux
          ln -s "$(brew --prefix util-linux)/bin/setsid" "$(brew --prefix)/bin/setsid"
      - run: .ci/run
