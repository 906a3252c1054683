"""The content-addressed cache, atomic writes and pinned downloads."""
