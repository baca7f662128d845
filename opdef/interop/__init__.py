"""Other frameworks' file formats."""
