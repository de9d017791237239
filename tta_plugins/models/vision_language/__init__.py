"""Zero-shot members: an image tower, and a head that a text tower makes from the names of the classes."""
