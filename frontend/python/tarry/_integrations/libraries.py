"""Forwards to `tarry._frameworks`."""

from tarry._frameworks import install as install
