"""From files to files: sample, train, validate, predict and assess."""
