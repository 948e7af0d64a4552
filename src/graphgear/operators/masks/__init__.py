"""What the mask rules of the operators work with. The pass that calls them is `passes.masking`."""
