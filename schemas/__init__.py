"""The records that crowdsift reads and writes. The Avro files here are their one definition."""
