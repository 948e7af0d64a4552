"""The plan: plain data that the compiler writes and the runtime follows."""
