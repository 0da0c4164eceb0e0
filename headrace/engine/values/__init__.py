"""How values travel between steps: in the message, by reference, or sealed."""
