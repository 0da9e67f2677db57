"""Tables that give images their classes, tags or identities, and perhaps their splits."""
