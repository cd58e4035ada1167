"""Formats sizes as support/text.h does."""


def in_bytes(size: float) -> str:
    """Such as "12 bytes" or "1.5 MiB"."""
    if size < 1024:
        return f"{size:.0f} bytes"
    power = min((int(size).bit_length() - 1) // 10, 6)
    return f"{size / 1024**power:.1f} {'KMGTPE'[power - 1]}iB"
