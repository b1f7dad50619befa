"""Configures `"herdgate.django"` in `INSTALLED_APPS`."""

from django.apps import AppConfig

from ._watch import settings


class HerdgateConfig(AppConfig):
    """Provides the template tag, and applies the transaction rules and `"watch"` from start-up."""

    name = "herdgate.django"
    label = "herdgate"

    def ready(self) -> None:
        settings.install()
