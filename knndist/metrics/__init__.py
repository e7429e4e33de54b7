"""The distance metrics: one registry, their exact distances and their bounds."""
