"""Class names, and labels from directories and tables."""
