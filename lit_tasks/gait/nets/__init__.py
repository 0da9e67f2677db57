"""Nets in plain torch, one family a file."""
