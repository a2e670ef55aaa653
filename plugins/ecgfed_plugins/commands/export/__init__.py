"""`ecgfed export`: a model as ONNX."""
