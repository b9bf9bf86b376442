"""All numba code. Callers check sizes: kernels read and write through raw pointers."""
