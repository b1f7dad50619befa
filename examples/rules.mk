EXAMPLES ?= $(patsubst examples/%/serve,%,$(wildcard examples/*/serve))
# What `make demo-service` compares: one of these, or `all`.
SERVICE ?= fastapi
COMPARED := django fastapi nestjs

.PHONY: postgresql example-tools $(EXAMPLES:%=example-%) examples-lint examples-test \
	demo-service demo-run-service $(COMPARED:%=cache-aside-%)

LINTS += examples-lint
TESTS += examples-test

CACHE_ASIDE_NEST := examples/service/cache_aside/nestjs
EXAMPLE_PY = PYTHONPATH=tests:examples C_STAGE=$(C_STAGE) CARGO_OUT=$(CARGO_OUT) $(PY)
DEMO_SERVICES = $(if $(filter all,$(SERVICE)),$(COMPARED),$(filter $(COMPARED),$(SERVICE)))

postgresql:
	@tests/provide.sh postgresql

example-tools: redis-server postgresql test-tools $(VENV)/.example-tools

$(VENV)/.example-tools: examples/service/requirements.txt | $(PY)
	@echo "Installing the tools of the example services into $(VENV)"
	$(PY) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

$(EXAMPLES:%=example-%): example-%: redis-server postgresql test-tools example-%-build
	@$(EXAMPLE_PY) -m service.example $* $(if $(PORT),--port $(PORT))

cache-aside-django cache-aside-fastapi: cache-aside-%: example-%-build

cache-aside-nestjs: example-nestjs-build $(CACHE_ASIDE_NEST)/node_modules/.package-lock.json
	$(NODE_BIN)/tsc -p $(CACHE_ASIDE_NEST)

$(CACHE_ASIDE_NEST)/node_modules/.package-lock.json: $(CACHE_ASIDE_NEST)/package-lock.json
	cd $(CACHE_ASIDE_NEST) && npm ci --ignore-scripts --loglevel=error

# The harness, being test code, has no types.
examples-lint: $(VENV)/.python-tools $(VENV)/.example-tools
	MYPYPATH=tests $(VENV)/bin/mypy --follow-imports=silent --untyped-calls-exclude=harness examples/service/*.py

examples-test: example-tools python-build node-build $(EXAMPLES:%=example-%-build) \
		$(addprefix cache-aside-,$(filter $(COMPARED),$(EXAMPLES)))
	cargo build --locked -p herdgate-cli $(CARGO_PROFILE)
	EXAMPLES="$(EXAMPLES)" $(EXAMPLE_PY) -m pytest -n 4 --dist loadgroup -p no:cacheprovider examples/tests $(PYTEST_FLAGS)

demo-service:
	$(if $(DEMO_SERVICES),,$(error SERVICE must be one of $(COMPARED) all))
	@$(MAKE) --no-print-directory PROFILE=release demo-run-service

demo-run-service: example-tools $(DEMO_SERVICES:%=cache-aside-%)
	@$(EXAMPLE_PY) -m service.demo $(DEMO_SERVICES) $(if $(RATE),--rate $(RATE)) $(if $(QUICK),--quick) \
		--plot $(if $(PUBLISH),docs/images,$(BUILD))/service.png
