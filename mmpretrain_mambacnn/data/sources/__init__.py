"""Public data sources: downloads and file-name rules."""
