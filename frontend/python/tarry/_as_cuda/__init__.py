"""tarry standing in for CUDA: what a program says of "cuda" is done on "tarry"."""
