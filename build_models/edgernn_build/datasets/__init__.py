"""Each kind of data, from its public source, from the package's sample, or from a user's own file."""
