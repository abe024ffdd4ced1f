"""Turn a program into machine code with llvmlite, for this processor or for another.

`rewrite` and `schedule` decide what is computed when, `memory` where it is kept, and `kernel` writes the
code through `layers`, `products` and `maths`. `python_entry` and `c_entry` wrap that code for their callers.
"""
