"""The parts of bench/qualify. Only `peer_timing` needs more than the standard library."""
