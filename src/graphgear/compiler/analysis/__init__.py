"""Questions about a static program."""
