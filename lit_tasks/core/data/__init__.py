"""Samples to batches: indexes, samplers, loaders, workers and augmentation."""
