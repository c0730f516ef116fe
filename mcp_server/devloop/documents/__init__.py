"""The PRD, the SDD and the integration spec: validation, revisions and what is derived from them."""
