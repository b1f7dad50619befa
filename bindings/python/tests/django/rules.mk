.PHONY: django-tools django-test django-test-newest

TESTS += django-test

DJANGO_TESTS := bindings/python/tests/django
# The newest Django needs Python 3.12 or later.
NEWEST_PYTHON ?= python3.13
NEWEST_DJANGO := $(BUILD)/django-newest

django-tools: $(VENV)/.django-tools

$(VENV)/.django-tools: $(DJANGO_TESTS)/requirements.txt | $(PY)
	@echo "Installing Django into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@

python-lint docs-test: django-tools

# Apart from the binding's other tests, since Django's settings and hooks are for a whole process.
django-test: redis-server postgresql python-build test-tools django-tools
	$(PY) -m pytest -n 2 $(DJANGO_TESTS) $(PYTEST_FLAGS)

django-test-newest: redis-server postgresql python-build
	$(NEWEST_PYTHON) -m venv $(NEWEST_DJANGO)
	$(NEWEST_DJANGO)/bin/pip install --quiet --upgrade -r tests/requirements.txt django djangorestframework httpx 'psycopg[binary]' \
		django-debug-toolbar sentry-sdk
	$(NEWEST_DJANGO)/bin/pip install --quiet --force-reinstall --no-deps $(VENV)/wheel/*.whl
	$(NEWEST_DJANGO)/bin/python -m pytest -n 2 $(DJANGO_TESTS) $(PYTEST_FLAGS)
