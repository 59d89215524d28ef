# What each part of `quick` adds, in 16 short runs. It needs a remixable dataset with both light encoders.
systems:
  quick: quick
  32 steps: {config: quick, set: {sampling.steps: 32}}
  no flow loss: {config: quick, set: {losses.flow: 0}}
  only the flow loss: {config: quick, set: {losses.waveform: 0, losses.disturbance: 0}}
  fixed mixtures: {config: quick, set: {data.remix: false, data.mix: null}}
  AdamW: {config: quick, set: {trainer.optimizer: adamw}}
  no listener: {config: quick, set: {model.listener: null}}
  semantic: {config: quick, set: {model.listener: null, model.semantic: {width: 128}}}
  speaker: {config: quick, set: {model.speaker: {width: 16, infonce_weight: 0}}}
set: {trainer.steps: 300, trainer.batch_seconds: 8, trainer.validation_batches: 0, trainer.previews: 0}
seeds: [0, 1]
scoring:
  metrics: [pesq, si_sdr]
