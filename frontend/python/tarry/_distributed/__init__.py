"""Several devices and processes: the mesh, per-rank mode and placement hints."""
