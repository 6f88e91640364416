"""Each module is a suite: its `cases(device)` yields the jobs to time."""
