import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the makers' code loads ONNX Runtime too, which would report to Microsoft
