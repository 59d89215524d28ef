"""The fields that a recipe can add to every sample. Readers import them without the schema."""

STEMS = ("speech", "noise", "talker")
ENROLMENT_FIELDS = ("enrolment", "enrolment_speaker")  # The clip and its embedding.
