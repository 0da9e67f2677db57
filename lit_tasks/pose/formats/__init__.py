"""Files on disk to samples, one format a file. ``layout`` chooses among them."""
