"""The commands' arguments. Each imports its machinery when it runs, so that `--help` is quick."""
