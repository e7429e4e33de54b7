"""Step 2: transforms that are fitted on the training set, such as scaling and word weights."""
