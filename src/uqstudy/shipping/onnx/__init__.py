"""An export as one ONNX file, which is traced from the code that Python runs."""
