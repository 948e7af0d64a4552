"""Finding the nodes on which a toolchain fails, and doing without them."""
