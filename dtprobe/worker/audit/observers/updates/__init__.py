"""The observer `LostUpdates`, and its parts."""
