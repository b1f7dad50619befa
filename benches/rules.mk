.PHONY: bench bench-mixed bench-fleet bench-large-fleet bench-report bench-all bench-quick bench-lint bench-tools \
	bench-hosts bench-programs bench-run-all bench-run-calls bench-run-mixed bench-run-fleet bench-run-large-fleet \
	bench-run-report

LINTS += bench-lint

BENCH_RESULTS := $(BUILD)/bench-$(PROFILE)
BENCH_MODULES := benches/node/node_modules
BENCH_DOCS ?= docs
bench_run = PYTHONPATH=benches:tests BENCH_RESULTS=$(BENCH_RESULTS) BENCH_C=$(C_STAGE)/bench_ \
	BENCH_RUST=$(CARGO_OUT)/herdgate-bench $(PY) -m runner.$1
BENCH_SCALE = $(if $(QUICK),--quick)
BENCH_FLAGS = $(if $(ONLY),--only "$(ONLY)") $(BENCH_SCALE)

bench:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-calls

bench-mixed:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-mixed

# Its options are the stampede's, so with any of them it leaves the large fleet out.
bench-fleet:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-fleet $(if $(ONLY)$(PROCESSES)$(DELAY),,bench-run-large-fleet)

bench-large-fleet:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-large-fleet

bench-report:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-report

bench-all:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-all

bench-quick:
	@$(MAKE) --no-print-directory PROFILE=debug QUICK=1 BENCH_DOCS=$(BUILD)/bench-debug bench-run-all

# With a delay, the peer that fetches once with the least lag still sets the lag's target.
bench-run-all: bench-programs
	@rm -f $(BENCH_RESULTS)/*.json
	@$(call bench_run,bench) $(BENCH_SCALE)
	@$(call bench_run,fleet) $(BENCH_SCALE)
	@$(call bench_run,fleet) $(BENCH_SCALE) --only "herdgate cashews" --delay 1
	@$(call bench_run,fleet) $(BENCH_SCALE) --only herdgate --processes 16
	@$(call bench_run,fleet) $(BENCH_SCALE) --only herdgate --processes 64
	@$(call bench_run,large_fleet) $(BENCH_SCALE)
	@$(call bench_run,report) $(BENCH_RESULTS) $(BENCH_DOCS)

bench-run-calls: bench-programs
	@$(call bench_run,bench) $(BENCH_FLAGS)

bench-run-mixed: bench-hosts
	@$(call bench_run,bench) --only "mixed load $(ONLY)" $(BENCH_SCALE)

bench-run-fleet: bench-hosts
	@$(call bench_run,fleet) $(BENCH_FLAGS) $(if $(PROCESSES),--processes $(PROCESSES)) $(if $(DELAY),--delay $(DELAY))

bench-run-large-fleet: bench-tools redis-server python-build
	@$(call bench_run,large_fleet) $(BENCH_FLAGS)

bench-run-report: bench-tools
	@$(call bench_run,report) $(BENCH_RESULTS) $(BENCH_DOCS)

bench-programs: bench-hosts $(C_STAGE)/bench_c $(C_STAGE)/bench_c++
	cargo build --locked -p herdgate-bench $(CARGO_PROFILE)

# The Node package is copied, not linked: a build of the other profile replaces the addon in place.
bench-hosts: bench-tools redis-server python-build $(BENCH_MODULES)/.package-lock.json node-build
	@rm -rf $(BENCH_MODULES)/herdgate
	@mkdir $(BENCH_MODULES)/herdgate
	@cp -R --parents package.json bindings/node/dist $(BENCH_MODULES)/herdgate

bench-tools: test-tools $(VENV)/.bench-tools

$(VENV)/.bench-tools: benches/requirements.txt | $(PY)
	@echo "Installing the peers into $(VENV)"
	$(PY) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(BENCH_MODULES)/.package-lock.json: benches/node/package-lock.json
	cd benches/node && npm ci --ignore-scripts --loglevel=error

$(C_STAGE)/bench_turns.o: benches/c/turns.c benches/c/subject.h $(C_HEADERS) | c-build
	$(CC) -std=c11 -O2 $(C_WARNINGS) -I$(C_STAGE)/include -c $< -o $@

$(C_STAGE)/bench_c: benches/c/hits.c $(C_STAGE)/bench_turns.o
	$(CC) -std=c11 -O2 $(C_WARNINGS) $^ $(C_LINK) -o $@

$(C_STAGE)/bench_c++: benches/c/hits.cpp $(C_STAGE)/bench_turns.o | c-tools
	$(CXX) -std=c++17 -O2 $(C_WARNINGS) $^ $(C_LINK) -o $@

bench-lint: c-tools
	$(CC) -std=c11 $(C_WARNINGS) -I$(C_DIR)/include -fsyntax-only benches/c/*.c
	$(CXX) -std=c++17 $(C_WARNINGS) -I$(C_DIR)/include -fsyntax-only benches/c/hits.cpp
	$(VENV)/bin/clang-format --style=file:$(C_DIR)/.clang-format --dry-run --Werror benches/c/*

include benches/watching/rules.mk
