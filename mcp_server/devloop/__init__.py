"""From a requirement to tested code, with the host as the only judge."""
