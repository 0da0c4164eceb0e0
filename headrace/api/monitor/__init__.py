"""The monitor: a web page over the HTTP API, in plain modules that need no build step."""
