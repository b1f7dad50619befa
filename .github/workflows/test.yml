name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          # The tests of a rolling deploy build the last release.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v6
        with:
          node-version: 20
      # Pinned, since each release of clippy brings new warnings.
      - run: rustup toolchain install 1.95 --profile default --no-self-update && rustup default 1.95
      - run: bash .ci/run
