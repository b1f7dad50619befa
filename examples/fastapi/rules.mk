.PHONY: example-fastapi-build

example-fastapi-build: python-build $(VENV)/.example-fastapi

$(VENV)/.example-fastapi: examples/fastapi/requirements.txt | $(PY)
	@echo "Installing the FastAPI example's requirements into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@
