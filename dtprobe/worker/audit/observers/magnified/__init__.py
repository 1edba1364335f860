"""The observer `MagnifiedRoundings`, and its parts."""
