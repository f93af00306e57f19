"""A Lambda's marshalled bytecode, read as data and translated. Nothing here runs it."""
