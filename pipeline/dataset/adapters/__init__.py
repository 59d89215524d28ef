"""A split as the objects of other libraries."""
