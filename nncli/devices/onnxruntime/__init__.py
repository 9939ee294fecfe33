"""The `onnxruntime` device."""
