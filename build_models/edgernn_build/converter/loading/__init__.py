"""Read what users bring to `convert`: model files, and the files that go with them."""
