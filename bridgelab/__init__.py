"""What experiments need and a reader of the paper does not."""

VERSION = "0.2.0"
