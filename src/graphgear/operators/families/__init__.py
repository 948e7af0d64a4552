"""The records of the operators. Each module has those of one family in its `OPERATORS`, with their rules."""
