"""The Keras layers that this project defines. Importing them registers them, so that saved models load."""

from edgernn_build.layers import cells, crf, keras2, speech, tensorflow_operations

__all__ = ["cells", "crf", "keras2", "speech", "tensorflow_operations"]
