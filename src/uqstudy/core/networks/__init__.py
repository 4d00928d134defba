"""Networks, and the machinery that runs many of them as one."""
