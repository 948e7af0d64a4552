"""ONNX's node cases through a vendor's toolchain, to find what its target should avoid."""
