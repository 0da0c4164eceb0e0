"""Reruns and a pipeline's retries: the same run going on, with what it can safely take over."""
