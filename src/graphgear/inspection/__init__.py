"""What a model or a compiled model holds, as plain data."""
