"""Recipes, cards and weights: finding, loading and saving models."""
