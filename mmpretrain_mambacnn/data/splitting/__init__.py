"""Allocation of image groups to splits."""
