"""Constants that know their origin, and their replacement."""
