"""From a source of data to encoded rows, split by use."""
