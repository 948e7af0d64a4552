"""Files: safe paths, writing without loss, and protobuf's framing."""
