.PHONY: test-tools redis-server rust-agent fleet-test test-servers

TESTS += fleet-test

# Most of a test's time is waiting, so there are more workers than cores.
FLEET_WORKERS ?= 8
FLEET_PYTEST = CARGO_OUT=$(CARGO_OUT) $(PY) -m pytest -q -n $(FLEET_WORKERS) --maxschedchunk 1 tests $(PYTEST_FLAGS)
FLEET_NEEDS := test-tools python-build node-build c-agent rust-agent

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

fleet-test: redis-server $(FLEET_NEEDS)
	@tests/provide.sh faketime
	$(FLEET_PYTEST)

# The same tests on the oldest Redis that herdgate supports, and on Valkey. Needs micromamba.
test-servers: $(FLEET_NEEDS) $(BUILD)/redis-6.2 $(BUILD)/valkey
	@tests/provide.sh faketime
	REDIS_SERVER=$(BUILD)/redis-6.2/bin/redis-server $(FLEET_PYTEST)
	REDIS_SERVER=$(BUILD)/valkey/bin/valkey-server $(FLEET_PYTEST)

$(BUILD)/redis-6.2:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge redis-server=6.2

$(BUILD)/valkey:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge valkey-server
