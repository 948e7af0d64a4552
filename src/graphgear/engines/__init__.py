"""The inference engines that graphgear drives: onnxruntime and OpenVINO."""
