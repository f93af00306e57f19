"""A model's layers and the calls between them, in every era's notation."""
