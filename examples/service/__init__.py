"""Runs the example services: for `make example-<name>`, their tests and `make demo-service`."""
