"""Trade a little accuracy for speed and size."""
