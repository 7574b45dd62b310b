"""Single files of each kind, found and decoded. Nothing here knows of a data set's layout."""
