"""Where a study runs, and in how much memory. Nothing here changes a result."""
