"""A quantised block as nncase takes it: in floats, with a scheme file that gives each tensor's range and width."""
