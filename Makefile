# Each part keeps its own rules in a `rules.mk` beside its source, and adds its targets to LINTS and TESTS.

# `debug` builds quickly, for tests. Demos and benchmarks run `make PROFILE=release`.
PROFILE ?= debug
PYTHON ?= python3
export CARGO_TARGET_DIR ?= $(CURDIR)/target

BUILD := $(CURDIR)/build
CARGO_OUT := $(CARGO_TARGET_DIR)/$(PROFILE)
CARGO_PROFILE := $(if $(filter release,$(PROFILE)),--release)
# One environment a profile, so that a benchmark never loads a debug build.
VENV := $(BUILD)/venv-$(PROFILE)
PY := $(VENV)/bin/python

.DEFAULT_GOAL := test
.NOTPARALLEL:
.DELETE_ON_ERROR:
.PHONY: test lint rust-lint rust-test clean

LINTS := rust-lint
TESTS := rust-test

# Debian's Python comes without the means to make an environment.
$(PY):
	@PYTHON=$(PYTHON) tests/provide.sh python3-venv
	$(PYTHON) -m venv $(VENV)

include $(wildcard bindings/*/rules.mk tests/rules.mk tests/*/rules.mk benches/rules.mk examples/rules.mk examples/*/rules.mk docs/rules.mk packaging/rules.mk)

test: lint $(TESTS)

lint: $(LINTS)

rust-lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p herdgate --features interleavings --test interleavings -- -D warnings

rust-test:
	cargo test --locked -p herdgate -p herdgate-cli
	cargo test --locked -p herdgate --features interleavings --test interleavings

clean:
	rm -rf $(BUILD) $(CARGO_TARGET_DIR) node_modules dist
