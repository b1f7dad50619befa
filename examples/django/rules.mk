.PHONY: example-django-build

example-django-build: python-build $(VENV)/.example-django

$(VENV)/.example-django: examples/django/requirements.txt | $(PY)
	@echo "Installing Django and gunicorn into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@
