.PHONY: node-build node-lint node-test node-nest11

LINTS += node-lint
TESTS += node-test

NODE_BIN := node_modules/.bin
NODE_MODULES := node_modules/.package-lock.json
NEST11 := $(BUILD)/nest11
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

$(NEST11)/node_modules/.package-lock.json: $(wildcard bindings/node/test/nest11/package*.json)
	mkdir -p $(NEST11)
	cp $^ $(NEST11)
	cd $(NEST11) && npm ci --ignore-scripts

# A copy of the package and its tests, in a folder where `@nestjs/*` is version 11.
node-nest11: node-build $(NEST11)/node_modules/.package-lock.json
	rm -rf $(NEST11)/herdgate
	mkdir -p $(NEST11)/herdgate/bindings/node
	cp package.json $(NEST11)/herdgate
	cp -R bindings/node/dist bindings/node/test $(NEST11)/herdgate/bindings/node

node-test: node-build node-nest11
	node --test --test-concurrency=3 --test-reporter=spec bindings/node/test/*.test.*js \
		bindings/node/test/nestjs/*.test.mjs $(NEST11)/herdgate/bindings/node/test/nestjs/*.test.mjs
