"""The few hot operations that have a fused CPU form beside their portable array form."""
