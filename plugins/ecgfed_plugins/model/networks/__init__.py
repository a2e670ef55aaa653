"""The PyTorch modules behind the models, imported only when a network is built."""
