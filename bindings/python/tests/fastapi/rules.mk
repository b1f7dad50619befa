.PHONY: fastapi-tools

# FastAPI, SQLAlchemy and the metrics libraries, whose tests run with the binding's own.
fastapi-tools: $(VENV)/.fastapi-tools

$(VENV)/.fastapi-tools: bindings/python/tests/fastapi/requirements.txt | $(PY)
	@echo "Installing FastAPI, SQLAlchemy and the metrics libraries into $(VENV)"
	$(PYTHON_PIP) -r $<
	@touch $@

python-lint python-test docs-test: fastapi-tools
python-test: postgresql
