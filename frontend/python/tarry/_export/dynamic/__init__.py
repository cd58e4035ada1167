"""Exports a function for a range of shapes. Only such an export imports this package, and so NumPy and SymPy."""
