"""One function for each command: keywords in, a document out. Nothing here prints or exits."""
