"""The golden model: what every task computes, bit for bit, with no notion of time."""
