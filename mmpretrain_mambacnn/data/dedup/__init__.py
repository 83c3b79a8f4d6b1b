"""Duplicate detection, grouping and training overlap."""
