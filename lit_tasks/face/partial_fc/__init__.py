"""A margin softmax over millions of identities: sampled, and split over the ranks."""
