"""The model file, and the migrations of stored models."""
