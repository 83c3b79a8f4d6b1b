"""The HTTP server and the web app."""
