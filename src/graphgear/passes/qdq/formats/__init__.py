"""The other formats of a quantised model, written with Q/DQ around standard operators, as toolchains take them."""
