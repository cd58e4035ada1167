"""The native libraries, and the helpers that every other subpackage uses."""
