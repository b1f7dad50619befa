# `fleet-test` and `test-servers` run these with the other shared tests.
.PHONY: watching-tools watching-test

watching-tools: redis-server postgresql django-tools fastapi-tools $(PEERS)/$(NODE_MODULES)

fleet-test test-servers: watching-tools

watching-test: test-tools python-build node-build watching-tools
	$(PY) -m pytest -q -n 2 tests/watching $(PYTEST_FLAGS)
