"""Which bucket comes when: mixing, phases, the state and a rank's cursor."""
