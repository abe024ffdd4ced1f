"""Read the files that lie beside a model: tokenizers, labels and scalers. None of them ever runs code."""
