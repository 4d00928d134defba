"""Settings that name candidates in place of a value, and the trials that choose among them."""
