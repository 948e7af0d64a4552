"""Symbolic sizes: integer expressions over symbols, in a canonical form and with bounds."""
