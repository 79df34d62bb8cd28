"""ONNX Runtime: sessions, devices and batching."""
