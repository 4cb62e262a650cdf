"""The neural engine: cores of MAC lanes, and the post-processors behind them."""
