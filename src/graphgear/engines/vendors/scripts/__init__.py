"""One script for each toolchain. They run under the toolchain's Python, so they import nothing of graphgear's."""
