"""The vendors' toolchains and their emulators, each in a process of its own."""
