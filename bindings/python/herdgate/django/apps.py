"""Configures `"herdgate.django"` in `INSTALLED_APPS`."""

from django.apps import AppConfig


class HerdgateConfig(AppConfig):
    """Provides the template tag, and applies the transaction rules from start-up."""

    name = "herdgate.django"
    label = "herdgate"
