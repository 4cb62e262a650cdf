"""The one way to run a job."""
