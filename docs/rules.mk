.PHONY: docs-test
TESTS += docs-test

# The Rust examples run with the core's own tests.
docs-test: redis-server test-tools python-build node-build c-build c-tools
	PYTHONPATH=tests C_STAGE=$(C_STAGE) $(PY) -m pytest -q -n 4 -p no:cacheprovider docs/test_examples.py
