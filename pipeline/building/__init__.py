"""A build: its survey, tasks, receipts, locks, reuse and estimates."""
