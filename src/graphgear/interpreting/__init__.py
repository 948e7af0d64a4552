"""Running a program node by node, to check the passes."""
