"""Running the service as a process: its settings, its logs and the demo."""
