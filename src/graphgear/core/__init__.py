"""The data structures of the IR. `graphgear.ir` builds the public graph library on them."""
