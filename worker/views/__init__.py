"""Views of a result's tables: pages, downloads and plots."""
