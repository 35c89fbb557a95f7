"""Benchmarks; `scripts/benchmark` runs them."""
