# The recipe `folders` as the one-step models need it: with the dry audio for fresh mixtures, and with no embeddings.
#   noisemill build folders-quick --set root=/path/to/audio --out data/v1
extends: folders
embeddings: {semantic: null, speaker: null}
shards: {remixable: true}
