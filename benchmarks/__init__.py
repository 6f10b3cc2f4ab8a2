"""Measurements of the installed service on real Kafka: `python -m benchmarks --help`."""
