"""What experiments need and a reader of the paper does not."""
