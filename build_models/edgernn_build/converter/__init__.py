"""From a live Keras model to verified graphs. docs/architecture.md follows a model through these modules."""
