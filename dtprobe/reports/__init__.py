"""What every kind of check gets alike: baselines, fleets and the comparison of rates."""
