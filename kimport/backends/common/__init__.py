"""What the two exports share: refusals, names, and rewrites toward the forms that both targets have."""
