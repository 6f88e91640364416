"""The benchmark runner's parts: timing, scenes, peers, tables and the suites."""
