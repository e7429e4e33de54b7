"""Mail and plain text documents, from folders, archives and mailboxes."""
