"""Generated images and image effects."""
