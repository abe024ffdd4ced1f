"""Run a model on onnxruntime, on the CPU or CUDA."""
