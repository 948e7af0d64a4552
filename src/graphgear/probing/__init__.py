"""Made-up inputs, the original model as the reference, and the comparison of results."""
