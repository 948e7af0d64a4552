"""Symbolic sizes: expressions over symbols, with bounds."""
