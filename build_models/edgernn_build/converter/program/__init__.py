"""Write the description of a model as a program for the compiled kernels."""
