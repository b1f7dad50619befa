.PHONY: example-cpp-build example-cpp-needs example-cpp-lint

LINTS += example-cpp-lint

CATALOGUE_SOURCES := examples/cpp/main.cpp $(wildcard examples/cpp/*.hpp)
CATALOGUE_PREFIX := $(C_STAGE)/installed

example-cpp-build: $(C_STAGE)/catalogue

example-cpp-needs: c-tools
	@export PATH="$$PATH:$(VENV)/bin" && tests/provide.sh libpq && tests/provide.sh cpp-httplib
	@$(MAKE) --silent --no-print-directory c-install PREFIX=$(CATALOGUE_PREFIX) DESTDIR=

$(C_STAGE)/catalogue: $(CATALOGUE_SOURCES) $(C_HEADERS) | example-cpp-needs
	export PATH="$$PATH:$(VENV)/bin" PKG_CONFIG_PATH="$(CATALOGUE_PREFIX)/lib/pkgconfig:$$PKG_CONFIG_PATH" && \
		$(CXX) -std=c++17 $(if $(CARGO_PROFILE),-O2) $(C_WARNINGS) $< -o $@ -pthread \
		$$(pkg-config --cflags --libs herdgate libpq cpp-httplib) -Wl,-rpath,$(CATALOGUE_PREFIX)/lib

example-cpp-lint: c-tools
	$(VENV)/bin/clang-format --style=file:$(C_DIR)/.clang-format --dry-run --Werror $(CATALOGUE_SOURCES)
