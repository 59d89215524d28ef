"""What a dataset is, in short: its summary, its licences, and its card for Hugging Face."""
