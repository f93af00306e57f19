"""Python without running it: one interpreter follows the programs made from bytecode and from source."""
