"""Handing a bundle's blocks to a vendor's toolchain: `export` and `build`."""
