# `quick`, taught to keep one enrolled voice. Start it from a run of `quick`, with --init-from.
# It needs a remixable dataset with enrolments.
extends: quick
data:
  mix:
    snr_db: [3, 25]
    speed: {choices: [0.88, 0.94, 1, 1.06, 1.12]}  # Few, since each enrolment is embedded again at each.
    babble_probability: 0.03
    talker_probability: 0.67  # With more, it harms speech that has no talker.
    talker_db: [-5, 7]
    talker_share: {choices: [0.5, 1, 1, 1]}
    absent_probability: 0  # Above 0 it learns to remove a lone stranger, at the risk of removing the right person.
model:
  speaker: {source: enrolment, width: 64, infonce_weight: 0}
losses: {disturbance: 0}  # It is untried on a second talker.
trainer: {steps: 8500}
augmentation:
  equalise_db: 2  # The enrolment is not equalised with its sample.
  microphone_probability: 0.3  # People enrol on one device, and record on another.
