title: Fisher vectors of raw patches
author: the fvrepro developers
copyright: "2027"
only_build_toc_files: true
bibtex_bibfiles: [references.bib]

execute:
  execute_notebooks: "off" # papermill has run them
  stderr_output: remove

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

repository:
  url: ""

sphinx:
  config:
    # Listed in full to leave out sphinx_thebe, whose script throws an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx.ext.viewcode
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    autodoc_typehints: none
    autodoc_member_order: bysource
    bibtex_reference_style: author_year
    default_role: code
    html_copy_source: false # each chapter ends with its own downloads
    html_search_scorer: _static/search-scores.js
    html_show_search_summary: false # a page opened from disk may not fetch other pages
    html_show_sourcelink: false
    html_theme_options:
      navbar_persistent: [] # the sidebar has the search box
      use_download_button: false
      use_fullscreen_button: false
    napoleon_custom_sections: [[Attributes, params_style]]
    napoleon_use_rtype: false
    nb_render_markdown_format: myst
    strip_signature_backslash: true # keeps the underscore that ends a fitted name
