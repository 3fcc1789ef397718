"""Providers and tiers, and the plan that says which kernel runs when, on what memory."""
