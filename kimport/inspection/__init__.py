"""Tell what a file holds, without running it."""
