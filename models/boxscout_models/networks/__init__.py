"""PyTorch modules, losses and export. Serving never imports them."""
