"""Arrays in and out of files as people have them, a block of rows at a time."""
