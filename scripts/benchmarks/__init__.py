"""Benchmark suites. Each module with a `cases(device)` generator is one."""
