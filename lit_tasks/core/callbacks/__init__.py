"""Callbacks of a run. The command adds them; any stock Trainer can take them too."""
