"""Following subjects through a video."""
