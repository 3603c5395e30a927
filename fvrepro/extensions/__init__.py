"""Our additions to the paper: feature maps, channels, the ridge and quantization."""
