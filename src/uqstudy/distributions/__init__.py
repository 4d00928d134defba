"""What models predict: one member's distribution in `outputs`, and the mixture of all members'."""
