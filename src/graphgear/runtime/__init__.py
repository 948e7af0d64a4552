"""Running compiled models. Nothing here imports onnx or the compiler."""
