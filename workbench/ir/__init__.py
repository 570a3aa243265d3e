"""The immutable state of a fusion, and the protocol of the steps that change it."""
