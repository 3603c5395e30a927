"""Files and arrays to uint8 RGB pixels, by one path.

`preparation` is the entry point. It calls `reading`, which decodes each source (`decoding`,
`tiff`), masks its missing values (`nodata`) and resizes it. `intensity` then scales
high-bit-depth values to 8 bits, and `colour` converts the result to sRGB.
"""
