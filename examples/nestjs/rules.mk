.PHONY: example-nestjs-build

example-nestjs-build: node-build
	node_modules/.bin/tsc -p examples/nestjs
