"""Makes new studies."""
