"""From a video to its walkers: figures in each frame, then tracks, then silhouettes."""
