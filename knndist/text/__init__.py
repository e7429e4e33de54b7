"""Bytes to text, and text to stems: what readers and word lists share."""
