"""The four ways in which files arrange their arrays."""
