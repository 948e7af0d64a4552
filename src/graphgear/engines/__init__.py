"""The inference engines that graphgear drives: onnxruntime, OpenVINO and the vendors' toolchains."""
