"""Where tasks run: schedulers, workers, and what is heard from them."""
