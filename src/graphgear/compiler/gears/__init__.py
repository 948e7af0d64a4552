"""From the shared program to static gears, and the sizes that each serves."""
