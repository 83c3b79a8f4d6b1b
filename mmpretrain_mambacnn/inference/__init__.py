"""Predictions, heat maps and output writers."""
