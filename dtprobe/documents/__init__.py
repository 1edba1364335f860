"""The typed JSON documents, each with its reader beside its writer."""
