.PHONY: bench-watching bench-run-watching

bench-watching:
	@$(MAKE) --no-print-directory PROFILE=release bench-run-watching

bench-run-watching: test-tools python-build node-build watching-tools $(VENV)/.bench-watching
	@PYTHONPATH=benches:tests $(PY) -m watching

$(VENV)/.bench-watching: benches/watching/requirements.txt | $(PY)
	$(PYTHON_PIP) -r $<
	@touch $@
