"""All that is known of earlier releases: their run names, records, saved states and attribute names."""
