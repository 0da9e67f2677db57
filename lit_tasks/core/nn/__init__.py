"""Layers and operations in plain torch that several tasks use."""
