"""One module per corpus. Each has a source class, whose `listing` says which files it holds."""
