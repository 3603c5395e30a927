"""From notebooks to the book: papermill, Jupyter Book, and the format of tables and plots."""
