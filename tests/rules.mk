.PHONY: test-tools redis-server rust-agent released-agent fleet-test test-servers test-races

TESTS += fleet-test

# Most of a test's time is waiting, so there are more workers than cores.
FLEET_WORKERS ?= 8
FLEET_PYTEST = CARGO_OUT=$(CARGO_OUT) $(PY) -m pytest -q -n $(FLEET_WORKERS) --maxschedchunk 1 tests $(PYTEST_FLAGS)
FLEET_NEEDS := test-tools python-build node-build c-agent rust-agent released-agent

test-tools: $(VENV)/.test-tools

$(VENV)/.test-tools: tests/requirements.txt | $(PY)
	@echo "Installing the tools of the shared tests into $(VENV)"
	$(PY) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

redis-server:
	@tests/provide.sh redis-server

# The parts whose own tests start servers.
rust-test python-test node-test c-test: redis-server

rust-agent:
	cargo build --locked -p rust_agent $(CARGO_PROFILE)

# The last release's Rust agent, for the tests of a rolling deploy. It shares the builds of the dependencies.
# Another version and program name keep its own crates apart from the working tree's.
RELEASED := 98b7688516f60cd54d52d28ae1ec766d9c2e89fb
RELEASED_DIR := $(BUILD)/released-$(RELEASED)

released-agent: $(RELEASED_DIR)/.extracted
	cargo build --manifest-path $(RELEASED_DIR)/Cargo.toml -p rust_agent $(CARGO_PROFILE)

$(RELEASED_DIR)/.extracted:
	@git cat-file -e $(RELEASED) || { \
		echo "The tests of a rolling deploy need the commit $(RELEASED). In a shallow clone, run: git fetch --unshallow" >&2; \
		exit 1; }
	mkdir -p $(@D)
	git archive $(RELEASED) Cargo.toml Cargo.lock core tests/agents/rust | tar -x -C $(@D)
	sed -i -e 's/^version = .*/version = "0.0.0"/' -e 's|^members = .*|members = ["core", "tests/agents/rust"]|' $(@D)/Cargo.toml
	printf '\n[[bin]]\nname = "released_agent"\npath = "src/main.rs"\n' >>$(@D)/tests/agents/rust/Cargo.toml
	@touch $@

fleet-test: redis-server $(FLEET_NEEDS) fastapi-tools
	@tests/provide.sh faketime
	$(FLEET_PYTEST)

REPEATS ?= 10
BUSY_CORES ?= 1
# One process's scenarios run the same code on every kind of server, so Sentinel and Cluster are left to `fleet`.
RACES := $(patsubst %,tests/fleet/test_%.py,outages outbox leases fence sharing churn cluster) \
	$(patsubst %,tests/scenarios/test_%.py,flights invalidation refresh origin batches) \
	-k 'not (scenarios and (sentinel or cluster))'

test-races: redis-server $(FLEET_NEEDS) $(addprefix $(C_STAGE)/,c_cases fork_cases cpp_cases)
	@CARGO_OUT=$(CARGO_OUT) C_STAGE=$(C_STAGE) PYTHONPATH=tests $(PY) tests/repeat.py $(REPEATS) $(BUSY_CORES) \
		"$(PY) -m pytest -q -n $(FLEET_WORKERS) --maxschedchunk 1 $(RACES)" \
		"$(PY) -m pytest -q -n 2 $(patsubst %,bindings/python/tests/test_%.py,flights process)" \
		"$(PY) -m pytest -q -p no:cacheprovider $(C_DIR)/tests/test_cases.py" \
		"node --test $(patsubst %,bindings/node/test/%.test.mjs,flights waiters process tickets)"

# The same tests on the oldest Redis that herdgate supports, and on Valkey. Needs micromamba.
test-servers: $(FLEET_NEEDS) fastapi-tools $(BUILD)/redis-6.2 $(BUILD)/valkey
	@tests/provide.sh faketime
	REDIS_SERVER=$(BUILD)/redis-6.2/bin/redis-server $(FLEET_PYTEST)
	REDIS_SERVER=$(BUILD)/valkey/bin/valkey-server $(FLEET_PYTEST)

$(BUILD)/redis-6.2:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge redis-server=6.2

$(BUILD)/valkey:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge valkey-server
