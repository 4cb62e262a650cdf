"""L2, KMem and the DMAs around them."""
