"""Carry out what a recipe plans: train, convert, score and write."""
