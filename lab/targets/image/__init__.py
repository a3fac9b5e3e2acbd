"""A disk image as a target: its kernel, and how the image sets that kernel up."""
