HISTORIES ?= 100000
SEED ?= 0

.PHONY: simulation-test simulate simulate-mutants
TESTS += simulation-test

simulation-test:
	cargo run --locked --quiet -p herdgate-simulation -- 300

simulate:
	cargo run --locked --quiet --release -p herdgate-simulation -- $(HISTORIES) $(SEED)

simulate-mutants:
	$(PYTHON) tests/simulation/mutants.py
