"""Networks, their files and their training; data-set readers and metrics."""

import os

# ONNX Runtime reports to Microsoft unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
