"""From a recipe's sources to its splits."""
