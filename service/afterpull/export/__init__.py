"""Reading pulls out."""
