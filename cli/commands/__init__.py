"""Each command's arguments, and what it prints. Each imports its machinery when it runs, so that `--help` is quick."""
