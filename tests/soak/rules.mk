MINUTES ?= 20

.PHONY: soak

soak: redis-server test-tools python-build node-build c-agent
	CARGO_OUT=$(CARGO_OUT) PYTHONPATH=tests $(PY) -m soak $(MINUTES)
