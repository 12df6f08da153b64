"""What users send and get: definitions, messages, stats, problems and limits."""
