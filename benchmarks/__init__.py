"""Timings and figures. docs/benchmarks.md gives each command."""
