"""Copies that use other instructions than loads and stores: `cp.async` and TMA, with nvFuser's rules."""
