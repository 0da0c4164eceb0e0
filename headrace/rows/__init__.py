"""The stream of rows that joins any source to any sink, with its types and conversions."""
