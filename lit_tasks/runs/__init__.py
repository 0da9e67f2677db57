"""What the command adds round a stock Trainer: config, run folder, resuming and hardware."""
