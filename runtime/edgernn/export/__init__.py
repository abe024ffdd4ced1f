"""`edgernn export`: a model as machine code for C programs, microcontrollers and browsers."""
