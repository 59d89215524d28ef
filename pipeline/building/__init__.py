"""A build: its survey, tasks, completion markers, locks, reuse and estimates."""
