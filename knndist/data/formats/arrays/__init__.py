"""Files that hold arrays. Each module opens one kind as a `storage.trees.Node`."""
