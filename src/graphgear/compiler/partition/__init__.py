"""From a gear to blocks, and the code that runs them."""
