"""Put a finished artifact in its folder, with its card and plots."""
