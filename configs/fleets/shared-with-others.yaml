# Caches of half the usual size, on pods that get a fifth of their requests by another way.
bypassShare: 0.2
engine:
  kvBlocks: 14600
