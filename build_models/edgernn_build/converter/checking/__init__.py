"""Hold a conversion to what Keras itself returns."""
