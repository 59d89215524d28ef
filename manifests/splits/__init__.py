"""Which split gets each speaker, noise recording and room."""
