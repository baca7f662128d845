"""The layers and activations of neural networks."""
