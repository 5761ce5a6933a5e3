"""Denoising arrays and files of any type and size."""
