.PHONY: c-build c-header c-agent c-tools c-lint c-test c-install install

LINTS += c-lint
TESTS += c-test

PREFIX ?= /usr/local
INSTALL_PROFILE ?= release

C_DIR := bindings/c
C_STAGE := $(BUILD)/c-$(PROFILE)
C_VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
C_MAJOR := $(firstword $(subst ., ,$(C_VERSION)))
C_HEADERS := $(wildcard $(C_DIR)/include/*.h* $(C_DIR)/include/herdgate/*.hpp)
C_WARNINGS := -Wall -Wextra -Werror -pedantic -Wshadow -Wconversion
C_LINK := -I$(C_STAGE)/include -L$(C_STAGE)/lib -Wl,-rpath,$(C_STAGE)/lib -lherdgate -pthread
# Without PIE, since older sanitizer runtimes crash under the wider address randomisation of newer kernels.
C_CHECKED := -g -no-pie -fsanitize=undefined -fno-sanitize-recover=all
C_CASES := $(addprefix $(C_DIR)/tests/,check.c arguments.c blocking.c loop.c host.c operating.c)
C_FORK_CASES := $(addprefix $(C_DIR)/tests/,check.c fork.c)
C_FORMATTED := $(filter-out %.h,$(C_HEADERS)) $(wildcard $(C_DIR)/tests/*.[ch] $(C_DIR)/tests/*.cpp \
	packaging/tests/jobs/c/*.c*) tests/agents/c_agent.c

# Stages include/ and lib/ under $(C_STAGE). A file there changes only when its source does.
c-build:
	cargo build --locked -p herdgate-c $(CARGO_PROFILE)
	@mkdir -p $(C_STAGE)/lib
	@cp -Rpu $(C_DIR)/include $(C_STAGE)
	@cp -pu --remove-destination $(CARGO_OUT)/libherdgate_c.a $(C_STAGE)/lib/libherdgate.a
	@cp -pu --remove-destination $(CARGO_OUT)/libherdgate_c.so $(C_STAGE)/lib/libherdgate.so.$(C_VERSION)
	@ln -sf libherdgate.so.$(C_VERSION) $(C_STAGE)/lib/libherdgate.so.$(C_MAJOR)
	@ln -sf libherdgate.so.$(C_MAJOR) $(C_STAGE)/lib/libherdgate.so

c-header:
	WRITE_HEADER=1 cargo test --locked -p herdgate-c --test header

install:
	$(MAKE) PROFILE=$(INSTALL_PROFILE) c-install

c-install:
	cargo build --locked -p herdgate-c $(CARGO_PROFILE)
	cargo build --locked -p herdgate-cli $(CARGO_PROFILE)
	$(C_DIR)/packaging/install.sh "$(CARGO_OUT)" "$(DESTDIR)$(PREFIX)"

c-agent: $(C_STAGE)/c_agent
	@ln -sf $< $(CARGO_OUT)/c_agent

$(C_STAGE)/c_agent: tests/agents/c_agent.c $(C_DIR)/tests/agent_lines.h $(C_HEADERS) | c-build
	$(CC) -std=c11 -O1 -g $(C_WARNINGS) $< $(C_LINK) -o $@

$(C_STAGE)/c_cases: $(C_CASES) $(C_DIR)/tests/check.h $(C_HEADERS) | c-build
	$(CC) -std=c11 $(C_WARNINGS) $(C_CHECKED) -fsanitize=address $(C_CASES) $(C_LINK) -o $@

# The address sanitizer's allocator can deadlock in the child of a process that has threads.
$(C_STAGE)/fork_cases: $(C_FORK_CASES) $(C_DIR)/tests/check.h $(C_HEADERS) | c-build
	$(CC) -std=c11 $(C_WARNINGS) $(C_CHECKED) $(C_FORK_CASES) $(C_LINK) -o $@

$(C_STAGE)/cpp_cases: $(addprefix $(C_DIR)/tests/,wrapper.cpp check.c check.h) $(C_HEADERS) | c-build c-tools
	$(CC) -std=c11 $(C_CHECKED) -fsanitize=address -I$(C_STAGE)/include -c $(C_DIR)/tests/check.c -o $@.o
	$(CXX) -std=c++17 $(C_WARNINGS) $(C_CHECKED) -fsanitize=address $< $@.o $(C_LINK) -o $@

c-tools: test-tools $(VENV)/.c-tools
	@command -v pkg-config >/dev/null || tests/provide.sh pkg-config
	@command -v $(CXX) >/dev/null || tests/provide.sh g++

$(VENV)/.c-tools: $(C_DIR)/tests/requirements.txt | $(PY)
	@echo "Installing the tools of the C tests into $(VENV)"
	$(PY) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

c-lint: c-tools
	$(CC) -std=c99 $(C_WARNINGS) -Wstrict-prototypes -fsyntax-only $(C_DIR)/include/herdgate.h
	$(CXX) -std=c++20 $(C_WARNINGS) -Wold-style-cast -fsyntax-only $(C_DIR)/include/herdgate.hpp
	$(CC) -std=c11 $(C_WARNINGS) -I$(C_DIR)/include -fsyntax-only $(filter %.c,$(C_FORMATTED))
	$(VENV)/bin/clang-format --style=file:$(C_DIR)/.clang-format --dry-run --Werror $(C_FORMATTED)
	$(VENV)/bin/ruff check $(C_DIR)
	$(VENV)/bin/ruff format --check $(C_DIR)

c-test: c-tools $(addprefix $(C_STAGE)/,c_cases fork_cases cpp_cases)
	cargo test --locked -p herdgate-c
	PATH="$$PATH:$(VENV)/bin" PYTHONPATH=tests C_STAGE=$(C_STAGE) PROFILE=$(PROFILE) \
		$(PY) -m pytest -q -p no:cacheprovider $(C_DIR)/tests
