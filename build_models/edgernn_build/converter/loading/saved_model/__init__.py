"""Read a SavedModel folder as data. TensorFlow's own loader is never used, since it runs whatever the folder holds."""
