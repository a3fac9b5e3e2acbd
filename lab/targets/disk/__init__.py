"""From the bytes of a disk to its files, with no root and no mounting."""
