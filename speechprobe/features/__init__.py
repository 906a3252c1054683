"""The probing targets: acoustic, fluency, pronunciation and text."""
