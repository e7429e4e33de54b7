"""The maths on one block of rows."""
