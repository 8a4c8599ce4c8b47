"""Damaged input for the readers that weebill wrote itself. docs/formats.md says how to run it."""

TARGETS = {"model": "fuzz.model_file", "weights": "fuzz.weights", "wire": "fuzz.wire"}
