"""Which kernel a disk would boot, and with what command line."""
