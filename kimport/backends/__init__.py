"""Back ends: each turns the operation graph into something that runs."""
