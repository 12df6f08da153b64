"""Benchmarks, studies and the chaos run. Each is a module to run: `python -m loadtest.speed`."""
