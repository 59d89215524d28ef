"""Which of audiomentations' waveform transforms leave a sample's labels true. One that is not listed is refused."""

# Run forwards only, these would delay the input by a time that depends on the frequency.
BUTTERWORTH = frozenset({"BandPassFilter", "BandStopFilter", "HighPassFilter", "LowPassFilter"})
# These would also change the input's gain against the target, so its power is restored after them.
SHAPING = frozenset({"GainTransition"})
# Their noise comes from the seed, so it is in no other split.
ADDING_NOISE = frozenset({"AddColorNoise", "AddGaussianNoise", "AddGaussianSNR"})
ACCEPTED = frozenset(
    {"AirAbsorption", "Aliasing", "BitCrush", "Clip", "ClippingDistortion", "TanhDistortion", "TimeMask"}
).union(BUTTERWORTH, SHAPING, ADDING_NOISE)

_REASONS = {
    "would move the input against its target.": ("Padding", "RepeatPart", "Reverse", "Shift"),
    "would stretch or cut the input, and not its target.": ("AdjustDuration", "Resample", "TimeStretch", "Trim"),
    "would move the input's pitch away from its target's.": ("PitchShift",),
    "would delay some frequencies of the input against its target. Use equalisation, which has zero phase.": (
        "HighShelfFilter",
        "LowShelfFilter",
        "PeakingFilter",
        "SevenBandParametricEQ",
    ),
    "can delay the input against its target. Use the codec distortion, which keeps the timing.": ("Mp3Compression",),
    "would bring in audio from outside the split. Add a source with role: noise.": (
        "AddBackgroundNoise",
        "AddShortNoises",
    ),
    "would bring in a room from outside the split, and delay the input. Add a source with role: rir.": (
        "ApplyImpulseResponse",
        "RoomSimulator",
    ),
    "would change the input's gain, and not its target's. Use mix.level_dbfs, which sets both.": (
        "Gain",
        "LoudnessNormalization",
        "Normalize",
    ),
    "would give the input the opposite polarity to its target.": ("PolarityInversion",),
    "looks ahead, and its timing has not been checked. Use TanhDistortion or clipping.": ("Limiter",),
    "takes a function. Name your own distortion as module:Class.": ("Lambda",),
    "holds other transforms. List each on its own, and see order and at_most.": ("Compose", "OneOf", "SomeOf"),
}
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names}
