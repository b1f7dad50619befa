FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= entries messages headers sql

.PHONY: fuzz fuzz-lint
LINTS += fuzz-lint

FUZZ_HOST = $(shell rustc --print host-tuple)
FUZZ_FLAGS := -Copt-level=2 -Cpasses=sancov-module \
	$(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)

fuzz-lint:
	cargo clippy --locked -p herdgate-fuzz --features targets -- -D warnings

# `--target` keeps the instrumentation out of build scripts, and out of the other builds' folder.
fuzz: c-tools
	RUSTFLAGS="$(FUZZ_FLAGS)" cargo build --locked -p herdgate-fuzz --features libfuzzer --target $(FUZZ_HOST)
	set -e; for target in $(FUZZ_TARGETS); do \
		mkdir -p $(BUILD)/fuzz/$$target; \
		FUZZ_TARGET=$$target $(CARGO_TARGET_DIR)/$(FUZZ_HOST)/debug/herdgate-fuzz $(BUILD)/fuzz/$$target \
			-dict=tests/fuzz/words.dict -artifact_prefix=$(BUILD)/fuzz/ -max_total_time=$(FUZZ_SECONDS) \
			-timeout=20 -malloc_limit_mb=128 -verbosity=0 -print_funcs=0 -print_final_stats=1; \
	done
