"""From text, sound, pictures and readings to the numbers that a model takes."""
