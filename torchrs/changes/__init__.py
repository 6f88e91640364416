"""What changed between two maps. Nothing here imports PyTorch."""
