"""An evaluation's folder, and the tables, figures and page in it."""
