"""How long a study takes, and how to make it take a given time."""
