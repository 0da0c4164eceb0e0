"""A file or a REST resource at a URL, as a source."""
