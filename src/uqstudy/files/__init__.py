"""Writing and reading files: versioned JSON, checkpoints, CSV output and content hashes."""
