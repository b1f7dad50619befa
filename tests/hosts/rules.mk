.PHONY: hosts-test hosts-test-slow test-hosts audit audit-licences audit-advisories

TESTS += hosts-test

HOSTS_PYTEST = CARGO_OUT=$(CARGO_OUT) $(PY) -m pytest -q -n 4 --maxschedchunk 1 tests/hosts

hosts-test: redis-server $(FLEET_NEEDS) $(VENV)/.hosts-tools
	@if command -v apt-get >/dev/null; then tests/provide.sh mod_wsgi && tests/provide.sh uwsgi_python3; fi
	$(HOSTS_PYTEST) -m "not slow" $(PYTEST_FLAGS)

hosts-test-slow: redis-server $(FLEET_NEEDS) $(VENV)/.hosts-tools
	$(HOSTS_PYTEST) -m slow $(PYTEST_FLAGS)

$(VENV)/.hosts-tools: tests/hosts/requirements.txt | $(PY)
	@echo "Installing the tools of the host tests into $(VENV)"
	$(PY) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# The rest needs micromamba.
HOSTS := $(BUILD)/hosts
HOST_PYTHONS ?= 3.10 3.15
HOST_FREE_THREADED ?= 3.14
HOST_NODES ?= 20.5 26

# A folder's name is the conda-forge package and the version that it holds.
$(HOSTS)/%/conda-meta:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge $(subst @,=,$*)
.PRECIOUS: $(HOSTS)/%/conda-meta

test-hosts: $(HOST_PYTHONS:%=test-python@%) $(HOST_FREE_THREADED:%=test-python-freethreading@%) \
	$(HOST_NODES:%=test-nodejs@%) hosts-test-slow

HOST_PIP = $(<D)/venv/bin/python -m pip install --quiet --disable-pip-version-check

define test_python_wheel
	$(<D)/bin/python -m venv $(<D)/venv
	$(HOST_PIP) -r tests/hosts/python-requirements.txt
	$(HOST_PIP) --force-reinstall --no-deps $1/*.whl
	$(<D)/venv/bin/python -m pytest -n 4 $(wildcard bindings/python/tests/test_*.py) bindings/python/tests/keys $(PYTEST_FLAGS)
endef

test-python@%: $(HOSTS)/python@%/conda-meta redis-server python-build
	$(call test_python_wheel,$(VENV)/wheel)

# A free-threaded Python cannot load the abi3 wheel. Its own is built apart, so that neither rebuilds the other.
test-python-freethreading@%: $(HOSTS)/python-freethreading@%/conda-meta redis-server $(VENV)/.python-tools
	rm -rf $(<D)/wheel
	$(VENV)/bin/maturin build --locked $(CARGO_PROFILE) --interpreter $(<D)/bin/python --out $(<D)/wheel \
		--target-dir $(HOSTS)/target --auditwheel skip --compression-method stored
	$(call test_python_wheel,$(<D)/wheel)

# gevent turns the GIL back on, and Python says so on stderr.
test-python-freethreading@%: export PYTHONWARNINGS := \
	ignore:The global interpreter lock (GIL) has been enabled to load module 'gevent

test-nodejs@%: $(HOSTS)/nodejs@%/conda-meta redis-server node-build $(JEST)/$(NODE_MODULES)
	$(WITH_JEST) $(<D)/bin/node --test --test-reporter=spec bindings/node/test/*.test.*js

SHIPPED_CRATES := core cli bindings/python bindings/node bindings/c
CARGO_DENY := $(HOSTS)/cargo-deny@0.19
cargo_deny = set -e; for crate in $(SHIPPED_CRATES); do \
	$(CARGO_DENY)/bin/cargo-deny --locked --exclude-dev --manifest-path $$crate/Cargo.toml \
		check --config tests/hosts/deny.toml $1; done

audit: audit-licences audit-advisories

# The query prints the shipped packages that have any other licence. The Python package has no dependencies.
audit-licences: $(CARGO_DENY)/conda-meta
	$(call cargo_deny,licenses)
	npm query --package-lock-only --no-expect-results ':root .prod:not([license=MIT]):not([license=Apache-2.0])'

# Needs RustSec's database, from GitHub, and npm's advisory service.
audit-advisories: $(CARGO_DENY)/conda-meta
	$(call cargo_deny,advisories)
	npm audit --omit=dev
