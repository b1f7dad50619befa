.PHONY: bench bench-mixed bench-fleet bench-large-fleet bench-report bench-all bench-quick bench-lint bench-tools \
	bench-hosts bench-programs bench-agents bench-shop-tools bench-run-all bench-run-calls bench-run-mixed \
	bench-run-fleet bench-run-large-fleet bench-run-report

LINTS += bench-lint

BENCH_RESULTS := $(BUILD)/bench-$(PROFILE)
BENCH_MODULES := benches/node/node_modules
# The folder whose docs/benchmarks.md, docs/images and README.md the report writes.
BENCH_ROOT ?= .
BENCH_PY = PYTHONPATH=benches:tests BENCH_RESULTS=$(BENCH_RESULTS) BENCH_C=$(C_STAGE)/bench_ \
	BENCH_RUST=$(CARGO_OUT)/herdgate-bench CARGO_OUT=$(CARGO_TARGET_DIR)/debug $(PY)
bench_run = $(BENCH_PY) -m runner $1 $(if $(ONLY),--only "$(ONLY)") $(if $(QUICK),--quick)
BENCH_REPORT = $(BENCH_PY) -m runner.page $(BENCH_ROOT)

bench:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-calls

bench-mixed bench-fleet bench-large-fleet bench-report bench-all: bench-%:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-$*

bench-quick:
	@$(MAKE) --no-print-directory PROFILE=debug QUICK=1 BENCH_ROOT=$(BUILD)/bench-debug bench-run-all

# The page is written even if a study fails.
bench-run-all: bench-programs bench-agents bench-shop-tools
	@$(call bench_run,page); status=$$?; $(BENCH_REPORT) && exit $$status

bench-run-calls: bench-programs bench-agents
	@$(call bench_run,calls)

bench-run-mixed: bench-hosts
	@$(call bench_run,mixed)

bench-run-fleet: bench-hosts
	@$(call bench_run,fleet) $(if $(PROCESSES),--processes $(PROCESSES)) $(if $(DELAY),--delay $(DELAY)) \
		$(if $(STRATEGIES),--strategies $(STRATEGIES))

bench-run-large-fleet: bench-tools redis-server python-build
	@$(call bench_run,large-fleet)

bench-run-report: bench-tools
	@$(BENCH_REPORT)

# Only Redis is timed with these, so they are the tests' own builds.
bench-agents:
	@$(MAKE) --no-print-directory PROFILE=debug rust-agent released-agent

bench-shop-tools: postgresql django-tools

bench-programs: bench-hosts $(C_STAGE)/bench_c $(C_STAGE)/bench_c++
	cargo build --locked -p herdgate-bench $(CARGO_PROFILE)

# The Node package is copied, not linked: a build of the other profile replaces the addon in place.
bench-hosts: bench-tools redis-server python-build $(BENCH_MODULES)/.package-lock.json node-build
	@rm -rf $(BENCH_MODULES)/herdgate
	@mkdir $(BENCH_MODULES)/herdgate
	@cp -R --parents package.json bindings/node/dist $(BENCH_MODULES)/herdgate

bench-tools: test-tools $(VENV)/.bench-tools $(VENV)/.bench-watching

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
