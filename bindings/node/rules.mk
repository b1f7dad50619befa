.PHONY: node-build node-lint node-test

LINTS += node-lint
TESTS += node-test

NODE_BIN := node_modules/.bin
NODE_MODULES := node_modules/.package-lock.json
NODE_COMPILED := bindings/node/dist/index.js

# Without scripts, or npm would run `prepare`, which is a release build.
$(NODE_MODULES): package-lock.json
	npm ci --ignore-scripts

$(NODE_COMPILED): $(NODE_MODULES) bindings/node/tsconfig.json $(shell find bindings/node/lib -type f)
	$(NODE_BIN)/tsc -p bindings/node
	touch $@

node-build: $(NODE_COMPILED)
	node bindings/node/build-addon.mjs $(PROFILE)

node-lint: $(NODE_MODULES)
	$(NODE_BIN)/oxlint --deny-warnings
	$(NODE_BIN)/tsc -p bindings/node --noEmit

node-test: node-build
	node --test --test-reporter=spec bindings/node/test/*.test.*js
