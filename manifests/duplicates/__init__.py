"""What is there twice: fingerprints, copies, and the groups that they join."""
