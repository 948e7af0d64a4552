"""Running a program node by node, to judge the passes."""
