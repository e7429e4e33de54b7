"""What all table formats share: the roles and the kinds of their columns."""
