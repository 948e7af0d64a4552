"""Which positions of the inputs each value reads, composed from the `reach` rules of the operators."""
