"""What concerns a batch as a whole: how its hook fared, and forgetting it."""
