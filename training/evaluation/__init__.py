"""Scores of enhanced speech, and the tables made of them."""
