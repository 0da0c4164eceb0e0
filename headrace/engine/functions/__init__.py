"""The functions that Durable calls: a run's orchestrator, and the worker's side of a step."""
