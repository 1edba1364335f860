"""What several observers use to show the cause of a finding."""
