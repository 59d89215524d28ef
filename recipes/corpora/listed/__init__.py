"""Sources whose files are named in a list: a table, a Kaldi folder or Lhotse's manifests."""
