"""Keypoints to heatmaps and back, a batch at a time on the device."""
