"""Run a model on kernels that are compiled, as it is loaded, for this processor."""
