"""Write the description of a model as ONNX graphs."""
