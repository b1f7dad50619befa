.PHONY: python-build python-lint python-test python-fuzz

LINTS += python-lint
TESTS += python-test

PYTHON_SOURCES := pyproject.toml Cargo.toml Cargo.lock core/Cargo.toml cli/Cargo.toml bindings/python/Cargo.toml bindings/python/build.rs \
	$(shell find core/src cli/src bindings/python/src bindings/python/herdgate -type f -not -name '*.pyc')
PYTHON_PIP := $(PY) -m pip install --quiet --disable-pip-version-check

python-build: $(VENV)/.python-build

$(VENV)/.python-tools: bindings/python/requirements.txt | $(PY)
	@echo "Installing the Python binding's tools into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@

# From a wheel, so that tests see what users get.
$(VENV)/.python-build: $(PYTHON_SOURCES) $(VENV)/.python-tools
	rm -rf $(VENV)/wheel
	$(VENV)/bin/maturin build --locked $(CARGO_PROFILE) --interpreter $(PY) --out $(VENV)/wheel \
		--auditwheel skip --compression-method stored
	$(PYTHON_PIP) --force-reinstall --no-deps $(VENV)/wheel/*.whl
	@touch $@

python-lint: $(VENV)/.python-tools
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

python-test: python-build test-tools
	$(PY) -m pytest -n 4 bindings/python/tests --ignore bindings/python/tests/django

fuzz: python-fuzz

python-fuzz: python-build
	@mkdir -p $(BUILD)/fuzz
	$(PY) bindings/python/tests/fuzz_unpickle.py $(FUZZ_SECONDS) $(BUILD)/fuzz/last.pickle

include bindings/python/tests/fastapi/rules.mk
include bindings/python/tests/django/rules.mk
