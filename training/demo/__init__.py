"""The demo: a corpus made from nothing, then a build, a short training run and scores."""
