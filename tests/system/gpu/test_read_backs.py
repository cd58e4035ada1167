"""What leaves the GPU while read_backs.py samples tokens and trains a graph network."""


def test_only_scalars_are_downloaded(journal_of):
    journal = journal_of("read_backs.py")
    for phase in ("sampling", "graph attention on tarry"):
        sizes = [entry["bytes"] for entry in journal[phase] if entry["what"] == "download"]
        assert sizes and max(sizes) <= 24, phase  # The largest is the record of a failed check.
    assert any(entry["what"] == "graph" for entry in journal["sampling"])
