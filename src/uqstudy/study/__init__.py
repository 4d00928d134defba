"""A study folder: its settings, the plan that each stage follows, and where its files lie."""
