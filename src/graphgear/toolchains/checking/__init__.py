"""Running a partition on an emulator, and judging its answers."""
