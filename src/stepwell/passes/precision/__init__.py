"""Products that give up some accuracy for speed, where `precision` or the product itself allows it."""
