"""Files in a folder or in Blob Storage."""
