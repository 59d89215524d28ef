# The SS-FMSE paper's corpus (its Table 2) as published: the mixed splits share their noise and rooms.
# The official test sets still stay out of training.
#   noisemill download ss-fmse-paper --to corpora
#   noisemill build ss-fmse-paper --set root=corpora --out data/ss-fmse-paper
extends: ss-fmse
splits:
  disjoint: [speaker]
