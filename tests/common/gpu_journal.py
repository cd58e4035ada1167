"""Reads the journal in which simulated GPUs note what they are asked to do."""


def of(entries, what):
    return [entry for entry in entries if entry["what"] == what]
