"""Image decoding, atomic files and stored formats."""
