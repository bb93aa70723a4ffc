"""The Celery app, and the analyses that it runs."""
