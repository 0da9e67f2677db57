"""The checkpoint format, rebuilding a module from it, and other programs' weights."""
