"""ADF's activities that work outside the pipeline, each translated onto the activity that does that job."""
