"""Readers of the layers that need more than their record's fields, a file a family."""
