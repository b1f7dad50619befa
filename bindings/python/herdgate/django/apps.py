"""What `"herdgate.django"` in `INSTALLED_APPS` stands for."""

from django.apps import AppConfig


class HerdgateConfig(AppConfig):
    """Brings the template tag, and the transaction rules from start-up."""

    name = "herdgate.django"
    label = "herdgate"
