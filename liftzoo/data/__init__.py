"""Image files, data sets, noise and batches."""
