"""The methods in the caller's own PyTorch program."""
