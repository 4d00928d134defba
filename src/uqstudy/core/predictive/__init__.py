"""The weighted mixture of the members' distributions: all that metrics and users see."""
