"""What every block of settings shares: validation with readable errors, and reserved names."""
