"""Run a Keras model once on symbolic inputs, to learn what it computes."""
