"""Reading and writing files: safely, under a format version, and cached by hashes."""
