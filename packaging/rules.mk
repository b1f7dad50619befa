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
	$(addprefix -p ,herdgate herdgate-c herdgate-node herdgate-python) \
	$(foreach target,$1,--target $(target) --config 'target.$(target).$(RING).rustc-link-lib=[]')

# Type-checks what we ship for other systems, with the oldest Rust that we claim.
# conda-forge has no standard library for musl, so that one is checked from its source.
platforms-check: $(CROSS_RUST)
	$(call cross_check,$(CHECKED_TARGETS))
	RUSTC_BOOTSTRAP=1 $(call cross_check,x86_64-unknown-linux-musl,-Ctarget-feature=-crt-static) -Zbuild-std=std
