"""Between ONNX files and the IR."""
