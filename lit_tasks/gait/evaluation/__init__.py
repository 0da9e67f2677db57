"""Which sequences are matched against which, and how the matches are ranked."""
