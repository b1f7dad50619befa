.PHONY: node-build node-lint node-test node-nest11

LINTS += node-lint
TESTS += node-test

NODE_BIN := node_modules/.bin
NODE_MODULES := node_modules/.package-lock.json
NEST11 := $(BUILD)/nest11
JEST := $(BUILD)/jest
PEERS := $(BUILD)/peers
WITH_JEST := NODE_PATH=$(abspath $(JEST))/node_modules
WITH_PEERS := $(WITH_JEST):$(abspath $(PEERS))/node_modules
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

# Apart from the root's devDependencies, all of which an install from git has to fetch.
$(NEST11)/$(NODE_MODULES) $(JEST)/$(NODE_MODULES) $(PEERS)/$(NODE_MODULES): $(BUILD)/%/$(NODE_MODULES): \
		bindings/node/test/%/package.json bindings/node/test/%/package-lock.json
	mkdir -p $(BUILD)/$*
	cp $^ bindings/node/test/$*/.npmrc $(BUILD)/$*
	cd $(BUILD)/$* && npm ci --ignore-scripts

# A copy of the package and its tests, in a folder where `@nestjs/*` is version 11.
node-nest11: node-build $(NEST11)/$(NODE_MODULES)
	rm -rf $(NEST11)/herdgate
	mkdir -p $(NEST11)/herdgate/bindings/node
	cp package.json $(NEST11)/herdgate
	cp -R bindings/node/dist bindings/node/test $(NEST11)/herdgate/bindings/node

# The manual's examples run in a folder of $(BUILD), and import TypeORM from there.
$(BUILD)/node_modules/typeorm: | $(PEERS)/$(NODE_MODULES)
	mkdir -p $(@D)
	ln -sfn ../peers/node_modules/typeorm $@

docs-test: $(BUILD)/node_modules/typeorm

node-test: node-build node-nest11 $(JEST)/$(NODE_MODULES) $(PEERS)/$(NODE_MODULES) postgresql
	$(WITH_PEERS) node --test --test-concurrency=3 --test-reporter=spec bindings/node/test/*.test.*js \
		bindings/node/test/nestjs/*.test.mjs $(NEST11)/herdgate/bindings/node/test/nestjs/*.test.mjs
