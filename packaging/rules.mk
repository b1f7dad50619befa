.PHONY: dist dist-test packaging-tools packaging-lint packaging-test workflows-lint platforms-check

LINTS += packaging-lint
TESTS += packaging-test

DEBUG_DIST := $(BUILD)/dist-debug
PACKAGES_PYTEST = PATH="$$PATH:$(VENV)/bin" $(PY) -m pytest packaging/tests $(PYTEST_FLAGS)

$(VENV)/.dist-tools: packaging/requirements.txt | $(PY)
	@echo "Installing maturin and zig into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@

packaging-tools: redis-server c-tools
	@command -v cmake >/dev/null || test -x $(VENV)/bin/cmake || $(PYTHON_PIP) cmake

dist: $(VENV)/.dist-tools $(NODE_MODULES)
	rm -rf dist
	$(PY) packaging/pack
	@ls dist

dist-test: dist packaging-tools
	$(PACKAGES_PYTEST)

# Packs what the other tests have compiled, so it needs no zig and compiles nothing more.
packaging-test: packaging-tools $(VENV)/.python-tools $(NODE_MODULES)
	rm -rf $(DEBUG_DIST)
	$(PY) packaging/pack --profile debug --out $(DEBUG_DIST)
	DIST=$(DEBUG_DIST) $(PACKAGES_PYTEST) -n 3 --dist loadfile -m "not release"

packaging-lint: $(VENV)/.python-tools
	$(VENV)/bin/mypy packaging/pack
	rustfmt --check --edition 2024 packaging/tests/jobs/job.rs

# The rest needs micromamba.
ACTIONLINT := $(BUILD)/actionlint
OLDEST_RUST := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
CROSS_RUST := $(BUILD)/rust-$(OLDEST_RUST)
CHECKED_TARGETS := x86_64-pc-windows-msvc aarch64-apple-darwin aarch64-unknown-linux-gnu
# ring's build script wants the target's C compiler. Cargo skips a script when given its output.
RING = ring_core_$(subst .,_,$(lastword $(subst @, ,$(shell cargo pkgid ring))))_

$(ACTIONLINT):
	micromamba create --quiet --yes --prefix $@ --channel conda-forge actionlint shellcheck

workflows-lint: $(ACTIONLINT)
	$</bin/actionlint -shellcheck $</bin/shellcheck
	$</bin/shellcheck .ci/run tests/provide.sh $(C_DIR)/packaging/install.sh

$(CROSS_RUST):
	micromamba create --quiet --yes --prefix $@ --channel conda-forge --no-deps \
		$(foreach part,rust rust-src $(addprefix rust-std-,$(FUZZ_HOST) $(CHECKED_TARGETS)),$(part)=$(OLDEST_RUST))

cross_check = PATH="$(CROSS_RUST)/bin:$$PATH" RUSTFLAGS="-Dwarnings $2" \
	PYO3_NO_PYTHON=1 PYO3_BUILD_EXTENSION_MODULE=1 \
	cargo check --locked --keep-going --target-dir $(CROSS_RUST)/target \
	$(addprefix -p ,herdgate herdgate-c herdgate-cli herdgate-node herdgate-python) \
	$(foreach target,$1,--target $(target) --config 'target.$(target).$(RING).rustc-link-lib=[]')

# Type-checks what we ship for other systems, with the oldest Rust that we claim.
# conda-forge has no standard library for musl, so that one is checked from its source.
platforms-check: $(CROSS_RUST)
	$(call cross_check,$(CHECKED_TARGETS))
	RUSTC_BOOTSTRAP=1 $(call cross_check,x86_64-unknown-linux-musl,-Ctarget-feature=-crt-static) -Zbuild-std=std

ARM64 := aarch64-unknown-linux-gnu
ARM64_AGENTS := $(BUILD)/arm64

# Runs the scenarios against an arm64 build of the Rust agent, under emulation.
.PHONY: arm64-test
arm64-test: $(CROSS_RUST) $(VENV)/.python-tools
	@for program in redis-server qemu-aarch64 aarch64-linux-gnu-gcc; do tests/provide.sh $$program; done
	PATH="$(CROSS_RUST)/bin:$$PATH" CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		cargo build --locked -p rust_agent --target $(ARM64) --target-dir $(CROSS_RUST)/target
	mkdir -p $(ARM64_AGENTS)
	printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu "%s" "$$@"\n' \
		$(CROSS_RUST)/target/$(ARM64)/debug/rust_agent > $(ARM64_AGENTS)/rust_agent
	chmod +x $(ARM64_AGENTS)/rust_agent
	CARGO_OUT=$(ARM64_AGENTS) $(PY) -m pytest -q -n 2 tests/scenarios --languages=rust
