# Builds and tests every package. For a tag, it attaches them to a draft release. See docs/packages.md.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  sources:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - run: make dist-test
      - uses: actions/upload-artifact@v7
        with:
          name: sources
          path: |
            dist
            !dist/*linux*
          if-no-files-found: error

  binaries:
    needs: sources
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - name: Install the tools
        run: |
          rustup target add "$TARGET"
          python -m pip install -r packaging/requirements.txt -r tests/requirements.txt
          npm ci --ignore-scripts
      - run: python packaging/pack --target "$TARGET" --only wheel addon c
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

      - uses: actions/download-artifact@v8
        with:
          name: sources
          path: dist
      - name: Test
        if: runner.os != 'Windows' && !endsWith(matrix.target, 'musl')
        run: tests/provide.sh redis-server && python -m pytest packaging/tests -m "not release"
      - name: Test on memory alone
        if: runner.os == 'Windows'
        run: python -m pytest packaging/tests -m "not release" --without-redis
      - name: Test in Alpine
        if: endsWith(matrix.target, 'musl')
        run: |
          docker run --rm --volume "$PWD:/herdgate" --workdir /herdgate node:22-alpine sh -euc '
            apk add build-base cmake git pkgconf python3 redis
            git config --global safe.directory /herdgate
            python3 -m venv /tmp/venv
            /tmp/venv/bin/pip install -r tests/requirements.txt
            /tmp/venv/bin/python -m pytest packaging/tests -m "not release"'

  draft:
    if: github.ref_type == 'tag'
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: cd dist && sha256sum herdgate* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
