"""Pickles and joblib's files, read as data. No name in one is ever imported or called."""
