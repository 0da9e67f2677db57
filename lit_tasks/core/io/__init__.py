"""Bytes: folders, images, tables, pickles and the cache."""
