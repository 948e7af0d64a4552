"""Cutting a symbolic program into stages, each of which gives the original's answer tile by tile."""
