"""What an image and a new stack need once: compiled kernels, a topic and keys."""
