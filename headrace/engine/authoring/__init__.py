"""What a pipeline is written with: `@pipeline`, `@activity`, `gather`, `sleep` and child runs."""
