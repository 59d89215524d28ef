"""What systems are scored on: the clips of a dataset or of folders, and the files that pair with them."""
