"""What people are told about a model: verification, inspection and the HTML report."""
