"""What `ecgfed run` gains through hooks: baselines and TensorBoard."""
