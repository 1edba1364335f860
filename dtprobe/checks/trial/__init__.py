"""Does this model survive this dtype? The worker measures; this package plans and judges."""
