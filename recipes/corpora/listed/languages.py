"""Languages by the codes that the recognisers take."""


def language_code(written: str | None) -> str | None:
    """`English` is `en`. A code, or a name that Whisper does not know, stays as it is."""
    if not written or len(written) <= 3 or not written.replace(" ", "").isalpha():
        return written
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE  # Slow, and seldom needed.

    return TO_LANGUAGE_CODE.get(written.strip().lower(), written)
