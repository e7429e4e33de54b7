"""Decoding bytes to text, and cutting text into stemmed words."""
