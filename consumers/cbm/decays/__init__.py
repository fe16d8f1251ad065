"""The finder: from events to decay candidates, by a search of the secondaries' pairs and a fit of the likely ones."""
