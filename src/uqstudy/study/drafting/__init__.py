"""Drafts a study's settings from the user's data, and tries them before anything is written."""
