.PHONY: example-nestjs-build

# TypeORM is not among the root's devDependencies, all of which an install from git has to fetch.
example-nestjs-build: node-build $(PEERS)/$(NODE_MODULES)
	mkdir -p examples/nestjs/node_modules
	ln -sfn $(PEERS)/node_modules/typeorm examples/nestjs/node_modules/typeorm
	node_modules/.bin/tsc -p examples/nestjs
