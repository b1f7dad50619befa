.PHONY: demo demo-fleet demo-run demo-run-fleet demo-lint

LINTS += demo-lint
TESTS += demo-run demo-run-fleet

DEMO_DIR := examples/demo

demo:
	@$(MAKE) --no-print-directory PROFILE=release demo-run

demo-fleet:
	@$(MAKE) --no-print-directory PROFILE=release demo-run-fleet

demo-run: python-build
	@$(PY) $(DEMO_DIR)/stampede.py

demo-run-fleet: redis-server test-tools python-build $(C_STAGE)/demo_member node-build
	@PYTHONPATH=tests $(PY) $(DEMO_DIR)/fleet.py $(C_STAGE)/demo_member

$(C_STAGE)/demo_member: $(DEMO_DIR)/member.c $(C_HEADERS) | c-build
	$(CC) -std=c11 -O2 $(C_WARNINGS) $< $(C_LINK) -o $@

demo-lint: c-tools
	$(VENV)/bin/clang-format --style=file:$(C_DIR)/.clang-format --dry-run --Werror $(DEMO_DIR)/member.c
