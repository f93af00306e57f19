"""How every output is written: whole or not at all, and over nothing that would be lost."""
