"""From select requests to pulls."""
