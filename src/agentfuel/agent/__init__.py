"""A small agent loop, metered from the inside."""
