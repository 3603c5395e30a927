format: jb-book
root: index
parts:
  - caption: The method
    chapters:
      - file: notebooks/01_data
      - file: notebooks/02_patches
      - file: notebooks/03_fisher_vector
      - file: notebooks/04_pyramid
      - file: notebooks/05_mutual_information
      - file: notebooks/05b_one_page
  - caption: The experiments
    chapters:
      - file: notebooks/06_sampling
      - file: notebooks/07_selection
      - file: notebooks/08_spatial_levels
      - file: notebooks/09_comparison
      - file: notebooks/09b_rivals
      - file: notebooks/10_readings
  - caption: Going further
    chapters:
      - file: notebooks/11_beyond
      - file: notebooks/12_performance
      - file: notebooks/13_own_images
  - caption: Reference
    chapters:
      - file: guide
      - file: images
      - file: descriptors
      - file: api
      - file: development
      - file: bibliography
